/* Normal form, cuts and heads. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/pipeline/evictor.h"
#include "agent/pipeline/stage.h"
#include "tests/unit/pipeline_rig.h"

#define USER PERF_CONTEXT_USER
#define KERNEL PERF_CONTEXT_KERNEL

static void sample_at(Rig *rig, uint32_t pid, uint32_t tid, uint64_t address)
{
	rig_sample(rig, (struct rig_sample){
				.pid = pid, .tid = tid, .callchain = WORDS(USER, address) });
}

static void start_program(Rig *rig, uint32_t pid, const char *name)
{
	g_autofree char *path = g_strconcat("/", name, NULL);
	rig_comm(rig, pid, pid, name, true);
	rig_mmap(rig, pid, 0x1000, 0x1000, path);
}

static bool head_mentions(const Rig *rig, unsigned chunk, const char *text)
{
	struct span head = rig_chunk(rig, chunk)->parts.head;
	return head.size && memmem(head.data, head.size, text, strlen(text));
}

static void test_head_holds_what_is_sampled(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_mmap(rig, PERF_NO_ID, KERNEL_TEXT, 0x1000, KERNEL_MAP_NAME "_text");
	rig_mmap(rig, PERF_NO_ID, KERNEL_TEXT + 0x2000, 0x1000, "[used]");
	rig_mmap(rig, PERF_NO_ID, KERNEL_TEXT + 0x3000, 0x1000, "[spare]");
	rig_cgroup(rig, 7, "/web");
	rig_cgroup(rig, 8, "/batch");
	start_program(rig, 10, "busy");
	start_program(rig, 20, "idle");
	rig_cut(rig);
	rig_fork(rig, 20, 20, 21, 21);
	rig_sample(rig, (struct rig_sample){
				.pid = 10,
				.cgroup = 7,
				.callchain = WORDS(KERNEL, KERNEL_TEXT + 0x2010, USER, 0x1010) });

	assert_string_equal(rig_finish(rig), "1 clock busy 10/10 1 /web [used]+10 /busy+10\n");
	assert_int_equal(rig_chunk(rig, 0)->parts.head.size, 0);
	assert_true(head_mentions(rig, 1, KERNEL_MAP_NAME));
	assert_false(head_mentions(rig, 1, "spare") || head_mentions(rig, 1, "idle") ||
		     head_mentions(rig, 1, "batch"));
	assert_int_equal(count_records(rig_chunk(rig, 1)->parts.head, PERF_RECORD_COMM), 1);
}

static void test_child_of_a_parent_that_is_not_sampled(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	start_program(rig, 10, "shell");
	start_program(rig, 20, "make");
	rig_cut(rig);
	rig_fork(rig, 10, 10, 11, 11);
	rig_fork(rig, 11, 11, 12, 12);
	start_program(rig, 10, "other");
	sample_at(rig, 12, 12, 0x1004);
	rig_fork(rig, 20, 20, 21, 21);
	start_program(rig, 21, "cc");
	sample_at(rig, 21, 21, 0x1008);

	assert_string_equal(rig_finish(rig), "1 clock shell 12/12 1 /shell+4\n"
					     "1 clock cc 21/21 1 /cc+8\n");
	assert_int_equal(rig->chunks->len, 2);
	assert_false(head_mentions(rig, 1, "make"));
}

static void test_renames_exits_and_reused_pids(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	start_program(rig, 10, "old");
	start_program(rig, 20, "new");
	rig_cut(rig);
	sample_at(rig, 10, 10, 0x1001);
	rig_comm(rig, 10, 10, "renamed", false);
	rig_exit(rig, 10, 10);
	rig_cut(rig);
	sample_at(rig, 10, 10, 0x1002);
	rig_fork(rig, 20, 20, 10, 10);
	sample_at(rig, 10, 10, 0x1003);

	assert_string_equal(rig_finish(rig), "1 clock old 10/10 1 /old+1\n"
					     "1 clock renamed 10/10 1 /old+2\n"
					     "1 clock new 10/10 1 /new+3\n");
	assert_int_equal(rig->chunks->len, 3);
}

static void test_process_outlives_its_leader(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_mmap(rig, 10, 0x1000, 0x1000, "/server");
	sample_at(rig, 10, 11, 0x1001);
	rig_cut(rig);
	rig_exit(rig, 10, 10);
	rig->time += 3 * NS_PER_SECOND;
	rig_fork(rig, 1, 1, 30, 30);
	sample_at(rig, 10, 11, 0x1002);

	assert_string_equal(rig_finish(rig), "1 clock :11 10/11 1 /server+1\n"
					     "3000000001 clock :11 10/11 1 /server+2\n");
}

static void test_exit_of_an_unknown_thread_spares_its_successor(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_mmap(rig, 10, 0x1000, 0x1000, "/server");
	sample_at(rig, 10, 11, 0x1001);
	rig_exit(rig, 10, 10);
	rig->time += 3 * NS_PER_SECOND;
	rig_fork(rig, 1, 1, 30, 30);
	rig_cut(rig);
	rig_exit(rig, 10, 10);
	rig_comm(rig, 10, 10, "successor", false);
	rig->time += 3 * NS_PER_SECOND;
	rig_fork(rig, 1, 1, 31, 31);
	sample_at(rig, 10, 10, 0x1002);
	assert_non_null(strstr(rig_finish(rig), "successor 10/10 1 /server+2"));
}

static void test_process_outlives_the_reuse_of_a_threads_tid(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	rig_mmap(rig, 10, 0x1000, 0x1000, "/server");
	sample_at(rig, 10, 11, 0x1001);
	rig_exit(rig, 10, 10);
	rig_cut(rig);
	sample_at(rig, 10, 10, 0x1002);
	rig->time += 3 * NS_PER_SECOND;
	rig_exit(rig, 20, 20);
	rig_fork(rig, 20, 20, 20, 10);
	sample_at(rig, 10, 11, 0x1003);
	assert_non_null(strstr(rig_finish(rig), "10/11 1 /server+3"));
}

static void test_time_cuts_and_gaps(void **state)
{
	static const uint64_t times[] = { 1000, 1099, 1100, 1150, 900000 };
	static const uint64_t spans[][2] = { { 1000, 1099 }, { 1100, 1150 }, { 900000, 900000 } };
	g_autoptr(Rig) rig = rig_new_plain(0, 100);
	for (size_t i = 0; i < G_N_ELEMENTS(times); i++) {
		rig->time = times[i];
		sample_at(rig, 10, 10, 1);
	}
	rig_finish(rig);

	assert_int_equal(rig->chunks->len, G_N_ELEMENTS(spans));
	for (unsigned i = 0; i < G_N_ELEMENTS(spans); i++) {
		assert_int_equal(rig_chunk(rig, i)->envelope->start_ns, spans[i][0]);
		assert_int_equal(rig_chunk(rig, i)->envelope->end_ns, spans[i][1]);
	}
}

static Rig *new_live(void)
{
	Rig *rig = rig_new(0, 0);
	rig->stream->imported = false;
	rig->stream->origin.perf_ns = rig->time = 500;
	rig_add_event(rig, "clock",
		      (struct perf_event_attr){ .sample_period = 99,
						.freq = 1,
						.sample_type = RIG_FIELDS | PERF_SAMPLE_CGROUP });
	return rig;
}

static void test_live_chunks_cover_all_time(void **state)
{
	g_autoptr(Rig) rig = new_live();
	rig_start(rig);
	rig->time = 600;
	rig_cut(rig);
	rig->time = 700;
	rig_finish(rig);

	const struct envelope *first = rig_chunk(rig, 0)->envelope;
	const struct envelope_event *event =
		&g_array_index(first->events, struct envelope_event, 0);
	assert_true(first->start_ns == 500 && first->end_ns == 600);
	assert_true(event->by_frequency && event->speed == 99);
	assert_int_equal(rig_chunk(rig, 1)->envelope->start_ns, 601);
	assert_int_equal(rig_chunk(rig, 1)->envelope->end_ns, 700);
}

static void test_size_cuts(void **state)
{
	g_autoptr(Rig) tiny = rig_new_plain(1, 0);
	g_autoptr(Rig) small = rig_new_plain(4096, 0);
	for (int i = 0; i < 200; i++) {
		sample_at(tiny, 10, 10, 1);
		sample_at(small, 10, 10, 1);
	}
	assert_string_equal(rig_finish(tiny), rig_finish(small));
	assert_int_equal(tiny->chunks->len, 200);
	assert_in_range(rig_chunk(small, 0)->storage->len, 4096, 4096 + 100);
}

static void test_large_heads_stay_within_the_limit(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	g_autofree char *path = g_strnfill(4000, 'x');
	for (uint64_t i = 1; i <= 500; i++)
		rig_mmap(rig, 10, i << 12, 1 << 12, path);
	for (uint32_t pid = 11; pid < 51; pid++)
		rig_fork(rig, 10, 10, pid, pid);
	rig_cut(rig);
	for (uint32_t pid = 11; pid < 51; pid++)
		sample_at(rig, pid, pid, 0x1001);
	assert_string_equal(rig_finish(rig), rig->uncut_lines->str);
}

static void test_synthesized_records_count_only_when_they_correct(void **state)
{
	g_autoptr(Rig) rig = rig_new_plain(0, 0);
	for (int again = 0; again < 2; again++) {
		rig_synthesize_comm(rig, 10, 10, "daemon");
		rig_synthesize_mmap(rig, 10, 0x1000, 0x1000, "/daemon");
		sample_at(rig, 10, 10, 0x1001);
	}
	rig_synthesize_mmap(rig, 10, 0x1000, 0x1000, "/plugin");
	sample_at(rig, 10, 10, 0x1001);

	assert_string_equal(rig_finish(rig), "1 clock daemon 10/10 1 /daemon+1\n"
					     "1 clock daemon 10/10 1 /daemon+1\n"
					     "1 clock daemon 10/10 1 /plugin+1\n");
	assert_int_equal(count_records(rig_chunk(rig, 0)->parts.body, PERF_RECORD_COMM), 0);
	assert_int_equal(count_records(rig_chunk(rig, 0)->parts.body, PERF_RECORD_MMAP2), 1);
}

static void test_old_layout_without_ids_or_time(void **state)
{
	g_autoptr(Rig) rig = rig_new(0, 0);
	struct perf_event_attr attr = {
		.sample_period = 5,
		.sample_id_all = 1,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN,
	};
	struct event *event;
	must(event_table_add(rig->events, &attr, "cycles", &event));
	rig_start(rig);
	rig->time = 42;
	rig_record(rig, PERF_RECORD_MMAP, PERF_RECORD_MISC_USER, 10,
		   WORDS(10 | UINT64_C(10) << 32, 0x1000, 0x1000, 0, '/' | 'a' << 8));
	sample_at(rig, 10, 10, 0x1001);
	rig_record(rig, PERF_RECORD_LOST, 0, 10, WORDS(12345, 7));

	assert_string_equal(rig_finish(rig), "42 cycles :10 10/10 5 /a+1\n");
	assert_int_equal(count_records(rig_chunk(rig, 0)->parts.body, PERF_RECORD_MMAP2), 1);
	assert_int_equal(rig_totals(rig, 0).lost_events, 7);
}

static void test_loss_and_foreign_records(void **state)
{
	g_autoptr(Rig) rig = rig_new(0, 0);
	struct perf_event_attr attr = { .sample_period = 1, .sample_type = RIG_FIELDS };
	rig_add_event(rig, "first", attr);
	struct event *second = rig_add_event(rig, "second", attr);
	rig_start(rig);
	must(event_table_add_counter(rig->events, second, (struct counter){ 555, 3, 3, 77 }));
	rig_record(rig, PERF_RECORD_LOST, 0, 10, WORDS(rig_id(1), 5));
	rig_record(rig, PERF_RECORD_LOST_SAMPLES, 0, 10, WORDS(2));
	rig_record(rig, PERF_RECORD_LOST_SAMPLES, MISC_LOST_SAMPLES_BPF, 10, WORDS(100));
	rig_record(rig, 40, 0, 10, WORDS(1));
	must(pipeline_add_loss(rig->pipeline, 555, 3, 6, rig->time));
	rig_finish(rig);

	assert_int_equal(rig_totals(rig, 0).lost_events, 0);
	assert_int_equal(rig_totals(rig, 0).lost_samples, 2);
	assert_int_equal(rig_totals(rig, 1).lost_events, 11);
	const struct chunk *chunk = rig_chunk(rig, 0);
	assert_int_equal(
		g_array_index(event_table_at(chunk->events, 1)->counters, struct counter, 1).tid,
		77);

	struct cursor foreign = cursor_over(chunk->parts.foreign);
	struct record record;
	uint64_t time;
	must(chunk_next_foreign(&foreign, &time, &record));
	assert_true(record.type == 40 && time == 1 && cursor_left(&foreign) == 0);
}

static void test_full_stack_is_marked(void **state)
{
	g_autoptr(Rig) rig = rig_new(0, 0);
	rig_add_event(rig, "clock",
		      (struct perf_event_attr){ .sample_period = 1,
						.sample_type = RIG_FIELDS,
						.sample_max_stack = 3 });
	rig_start(rig);
	rig_sample(rig, (struct rig_sample){ .pid = 1, .callchain = WORDS(KERNEL, 1, USER, 2) });
	rig_sample(rig, (struct rig_sample){ .pid = 1, .callchain = WORDS(KERNEL, 1, USER, 2, 3) });
	assert_string_equal(rig_finish(rig), "1 clock :1 1/1 1 ?1 ?2\n"
					     "1 clock :1 1/1 1 ?1 ?2 ?3 cut\n");
}

static void on_sampled(void *context, uint32_t pid, const struct mapping *mapping)
{
	Rig *rig = context;
	g_string_append_printf(rig->lines, "first in %s\n", mapping->path);
}

static char *find_cgroup(void *context, uint64_t id, uint32_t pid)
{
	return g_strdup_printf("/group%u", (unsigned)id);
}

static void test_hooks(void **state)
{
	g_autoptr(Rig) rig = new_live();
	rig->options.hooks.sampled = on_sampled;
	rig->options.hooks.cgroup_path = find_cgroup;
	rig_start(rig);
	rig_mmap(rig, 10, 0x1000, 0x1000, "/a");
	rig_mmap(rig, 10, 0x2000, 0x1000, "/b");
	rig_mmap(rig, 10, 0x4000, 0x1000, "/unused");
	struct rig_sample sample = { .pid = 10,
				     .cgroup = 3,
				     .callchain = WORDS(USER, 0x1001, 0x2001) };
	rig_sample(rig, sample);
	rig_cut(rig);
	rig_sample(rig, sample);
	assert_string_equal(rig_finish(rig), "first in /a\nfirst in /b\n"
					     "500 clock :10 10/10 99 /group3 /a+1 /b+1\n"
					     "first in /a\nfirst in /b\n"
					     "500 clock :10 10/10 99 /group3 /a+1 /b+1\n");
}

static bool only_init_exists(void *context, uint32_t tid)
{
	return tid == 1;
}

static void test_churn_is_forgotten(void **state)
{
	g_autoptr(Rig) rig = new_live();
	rig->stream->cut_ns = NS_PER_SECOND;
	rig->options.hooks.thread_exists = only_init_exists;
	rig->options.hooks.cgroup_path = find_cgroup;
	rig_start(rig);
	start_program(rig, 1, "init");
	for (uint32_t pid = 2; pid < 100000; pid++) {
		rig->time += NS_PER_MS;
		rig_fork(rig, 1, 1, pid, pid);
		rig_cgroup(rig, pid, "/job");
		if (pid % 2) /* the other EXITs are lost */
			rig_exit(rig, pid, pid);
	}
	sample_at(rig, 1, 1, 0x1001);
	assert_non_null(strstr(rig_finish(rig), "init 1/1 99 /init+1"));

	Machine *machine = pipeline_machine(rig->pipeline);
	g_autoptr(GPtrArray) threads = machine_threads(machine);
	assert_in_range(threads->len, 1, 10000);
	assert_null(machine_cgroup_path(machine, 99999 - EVICTOR_LIVE_CGROUPS_MAX));
	assert_non_null(machine_cgroup_path(machine, 99999));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_head_holds_what_is_sampled),
		cmocka_unit_test(test_child_of_a_parent_that_is_not_sampled),
		cmocka_unit_test(test_renames_exits_and_reused_pids),
		cmocka_unit_test(test_process_outlives_its_leader),
		cmocka_unit_test(test_exit_of_an_unknown_thread_spares_its_successor),
		cmocka_unit_test(test_process_outlives_the_reuse_of_a_threads_tid),
		cmocka_unit_test(test_time_cuts_and_gaps),
		cmocka_unit_test(test_live_chunks_cover_all_time),
		cmocka_unit_test(test_size_cuts),
		cmocka_unit_test(test_large_heads_stay_within_the_limit),
		cmocka_unit_test(test_synthesized_records_count_only_when_they_correct),
		cmocka_unit_test(test_old_layout_without_ids_or_time),
		cmocka_unit_test(test_loss_and_foreign_records),
		cmocka_unit_test(test_full_stack_is_marked),
		cmocka_unit_test(test_hooks),
		cmocka_unit_test(test_churn_is_forgotten),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
