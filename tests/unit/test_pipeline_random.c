/* Random streams give the same named samples and totals however they are cut. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>

#include "agent/pipeline/stage.h"
#include "tests/unit/pipeline_rig.h"

enum {
	STEPS = 400,
	/* Few, so that they are reused, and so that most records contradict the last. */
	TASKS = 8,
	PAGES = 6,
};

enum {
	CLOCK,
	SWITCH,
	LEADER,
	MEMBER,
	OFFCPU,
};

struct generator {
	Rig *rig;
	GRand *random;
	bool stages;
	uint32_t pid_of[TASKS + 1];
	uint64_t cookie[TASKS + 1], counts[TASKS + 1][2];
	unsigned names;
};

static uint32_t below(struct generator *generator, uint32_t limit)
{
	return (uint32_t)g_rand_int_range(generator->random, 0, (int32_t)limit);
}

static uint64_t address(struct generator *generator, uint64_t base)
{
	return base + 0x1000 * (uint64_t)below(generator, PAGES) + below(generator, 2);
}

static void add_sample(struct generator *generator, uint32_t pid, uint32_t tid)
{
	unsigned event = generator->stages ? below(generator, MEMBER) : CLOCK;
	bool deferred = generator->stages && below(generator, 3) == 0;
	uint64_t *counts = generator->counts[tid];
	uint64_t chain[] = { PERF_CONTEXT_KERNEL, address(generator, KERNEL_TEXT),
			     deferred ? CONTEXT_USER_DEFERRED : PERF_CONTEXT_USER,
			     deferred ? generator->cookie[tid] : address(generator, 0x1000) };
	counts[0] += below(generator, 5);
	counts[1] += below(generator, 2);
	struct span read = WORDS(2, counts[0], rig_id(LEADER), counts[1], rig_id(MEMBER));
	rig_sample(generator->rig,
		   (struct rig_sample){ .event = event,
					.pid = pid,
					.tid = tid,
					.period = 1 + below(generator, 1000),
					.cgroup = below(generator, 4),
					.counts = event == LEADER ? read : (struct span){ 0 },
					.callchain = { (const uint8_t *)chain, sizeof(chain) } });
}

static void add_fork(struct generator *generator, uint32_t pid, uint32_t tid)
{
	uint32_t child = 1 + below(generator, TASKS);
	generator->pid_of[child] = below(generator, 2) ? child : pid;
	if (below(generator, 40) == 0)
		generator->pid_of[child] = 1 + below(generator, TASKS);
	if (below(generator, 10)) /* else it is lost */
		rig_fork(generator->rig, pid, tid, generator->pid_of[child], child);
}

static void add_mapping(struct generator *generator, uint32_t pid, const char *name)
{
	bool kernel = below(generator, 6) == 0;
	uint64_t start = address(generator, kernel ? KERNEL_TEXT : 0x1000) & ~UINT64_C(1);
	uint64_t size = 0x1000 * (uint64_t)(1 + below(generator, 3));
	(below(generator, 4) ? rig_mmap : rig_synthesize_mmap)(
		generator->rig, kernel ? PERF_NO_ID : pid, start, size, name);
}

static void add_stage_record(struct generator *generator, uint32_t tid)
{
	Rig *rig = generator->rig;
	uint32_t kind = below(generator, 20);
	uint64_t cookie = generator->cookie[tid], frame = address(generator, 0x1000);
	generator->cookie[tid] += kind < 8;
	if (kind == 0)
		rig_record(rig, PERF_RECORD_LOST, 0, tid, WORDS(rig_id(CLOCK), 3));
	else if (kind < 8)
		rig_record(rig, RECORD_CALLCHAIN_DEFERRED, 0, tid, WORDS(cookie, 1, frame));
	else
		rig_record(rig, PERF_RECORD_SWITCH, kind < 12 ? PERF_RECORD_MISC_SWITCH_OUT : 0,
			   tid, (struct span){ 0 });
}

static void add_record(struct generator *generator)
{
	Rig *rig = generator->rig;
	uint32_t tid = 1 + below(generator, TASKS), pid = generator->pid_of[tid];
	g_autofree char *name = g_strdup_printf("n%u", generator->names++);
	uint32_t kind = below(generator, 24);

	if (kind < 10)
		add_sample(generator, pid, tid);
	else if (kind < 12)
		add_fork(generator, pid, tid);
	else if (kind < 14)
		rig_exit(rig, pid, tid);
	else if (kind < 15)
		rig_comm(rig, pid, tid, name, pid == tid && below(generator, 2));
	else if (kind < 16)
		rig_synthesize_comm(rig, pid, tid, name);
	else if (kind < 19)
		add_mapping(generator, pid, name);
	else if (kind < 20)
		rig_cgroup(rig, 1 + below(generator, 3), name);
	else
		add_stage_record(generator, tid);
}

static void add_events(Rig *rig, bool stages, bool old_layout)
{
	struct perf_event_attr attr = {
		.sample_period = 1,
		.context_switch = 1,
		.inherit = 1,
		.sample_type = RIG_FIELDS | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CGROUP,
	};
	if (old_layout)
		attr.sample_type ^= PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID;
	rig_add_event(rig, "clock", attr);
	if (!stages)
		return;
	const struct event *sched_switch = rig_add_event(rig, "switch", attr);
	/* A live stream cuts its waits into pieces, which test_open_waits.c adds up. */
	rig->options.offcpu_switch = rig->stream->imported ? sched_switch : NULL;
	attr.sample_type |= PERF_SAMPLE_READ;
	attr.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID;
	rig_add_event(rig, "leader", attr);
	attr.sample_period = 0;
	rig_add_event(rig, "member", attr);
}

/* The seed decides the stream, and cuts (NULL for none) where it is cut. */
static Rig *run(uint32_t seed, bool stages, GRand *cuts)
{
	uint64_t cut_bytes = cuts ? UINT64_C(1) << g_rand_int_range(cuts, 8, 16) : 0;
	uint64_t cut_ns = cuts ? NS_PER_SECOND * (uint64_t)g_rand_int_range(cuts, 0, 20) : 0;
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	struct generator generator = { rig_new(cut_bytes, cut_ns), random, stages };
	Rig *rig = generator.rig;

	rig->stream->imported = below(&generator, 2);
	add_events(rig, stages, below(&generator, 2));
	rig_start(rig);
	for (uint32_t tid = 1; tid <= TASKS; tid++)
		generator.pid_of[tid] = tid;
	uint32_t pace = 1 << below(&generator, 9);
	for (int step = 0; step < STEPS; step++) {
		rig->time += NS_PER_MS * below(&generator, pace + 1);
		if (cuts && g_rand_int_range(cuts, 0, 100) == 0)
			rig_cut(rig);
		rig->cpu = below(&generator, 2);
		add_record(&generator);
	}
	rig_finish(rig);
	return rig;
}

static void assert_same_lines(uint32_t seed, const GString *cut, const GString *uncut)
{
	g_auto(GStrv) got = g_strsplit(cut->str, "\n", -1);
	g_auto(GStrv) expected = g_strsplit(uncut->str, "\n", -1);
	assert_true(g_strv_length(expected) > STEPS / 4);
	for (size_t i = 0; got[i] || expected[i]; i++)
		if (g_strcmp0(got[i], expected[i]) != 0)
			fail_msg("seed %u: '%s' is uncut '%s'", seed, got[i] ?: "",
				 expected[i] ?: "");
}

/* PERFLEET_SEEDS makes a longer run. */
static uint32_t seed_count(void)
{
	return (uint32_t)g_ascii_strtoull(g_getenv("PERFLEET_SEEDS") ?: "150", NULL, 10);
}

static void test_chunks_name_samples_as_one_machine_does(void **state)
{
	for (uint32_t seed = 0; seed < seed_count(); seed++) {
		g_autoptr(GRand) cuts = g_rand_new_with_seed(~seed);
		g_autoptr(Rig) rig = run(seed, false, cuts);
		assert_same_lines(seed, rig->lines, rig->uncut_lines);
	}
}

static void test_stages_do_not_depend_on_cuts(void **state)
{
	for (uint32_t seed = 0; seed < seed_count(); seed++) {
		g_autoptr(GRand) cuts = g_rand_new_with_seed(~seed);
		g_autoptr(Rig) cut = run(seed, true, cuts);
		g_autoptr(Rig) uncut = run(seed, true, NULL);
		assert_same_lines(seed, cut->lines, uncut->lines);
		for (unsigned event = CLOCK; event < OFFCPU + (unsigned)cut->stream->imported;
		     event++) {
			struct event_counts got = rig_totals(cut, event);
			struct event_counts expected = rig_totals(uncut, event);
			assert_memory_equal(&got, &expected, sizeof(got));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_chunks_name_samples_as_one_machine_does),
		cmocka_unit_test(test_stages_do_not_depend_on_cuts),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
