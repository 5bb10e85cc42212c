#include "agent/events/generic.h"
#include "agent/events/names.h"
#include "agent/events/plan.h"
#include "agent/events/pmu.h"
#include "tests/unit/unit.h"

static void put_file(const char *root, const char *name, const char *text)
{
	g_autofree char *path = g_build_filename(root, name, NULL);
	g_autofree char *directory = g_path_get_dirname(path);
	assert_int_equal(g_mkdir_with_parents(directory, 0700), 0);
	assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

/* A machine with two kinds of cores and a PMU outside them, as sysfs shows it. */
static int make_pmus(void **state)
{
	char *root = *state = g_dir_make_tmp("perfleet-pmus-XXXXXX", NULL);
	put_file(root, "big/type", "4\n");
	put_file(root, "big/cpus", "0-1,4\n");
	put_file(root, "big/format/event", "config:0-7,32-35\n");
	put_file(root, "big/format/umask", "config:8-15\n");
	put_file(root, "big/format/edge", "config:18\n");
	put_file(root, "big/format/ldlat", "config1:0-15\n");
	put_file(root, "big/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3\n");
	put_file(root, "small/type", "10\n");
	put_file(root, "small/cpus", "2-3\n");
	put_file(root, "memory/type", "17\n");
	put_file(root, "memory/cpumask", "0\n");
	return 0;
}

static int remove_pmus(void **state)
{
	return unit_remove_directory(*state);
}

static struct error *resolve(const char *root, const char *text, GPtrArray *specs)
{
	g_autoptr(GPtrArray) groups = NULL;
	TRY(event_syntax_parse(text, &groups));
	const struct parsed_group *group = groups->pdata[0];
	return event_names_resolve(root, group->events->pdata[0], specs);
}

static void names_give_the_kernels_numbers(void **state)
{
	static const struct {
		const char *text, *name;
		uint32_t type;
		uint64_t config, config1;
	} cases[] = {
		{ "instructions:u", "instructions:u", PERF_TYPE_HARDWARE, 1 },
		{ "branch-misses", "branch-misses", PERF_TYPE_HARDWARE, 5 },
		{ " CPU-Clock ", "cpu-clock", PERF_TYPE_SOFTWARE, 0 },
		{ "cs", "cs", PERF_TYPE_SOFTWARE, 3 },
		{ "L1-dcache-load-misses", "L1-dcache-load-misses", PERF_TYPE_HW_CACHE, 0x10000 },
		{ "LLC-stores", "LLC-stores", PERF_TYPE_HW_CACHE, 0x102 },
		{ "branch-load-misses", "branch-load-misses", PERF_TYPE_HW_CACHE, 0x10005 },
		{ "r1a8", "r1a8", PERF_TYPE_RAW, 0x1a8 },
		{ "big/event=0x1c0,umask=2,edge/u", "big/event=0x1c0,umask=2,edge/u", 4,
		  0x1000402c0 },
		{ "big/mem-loads,ldlat=30,name='loads'/", "loads", 4, 0x1cd, 30 },
		{ "mem-loads:p", "mem-loads:p", 4, 0x1cd, 3 },
		{ "memory/config=7/", "memory/config=7/", 17, 7 },
		{ "perf::PERF_COUNT_SW_PAGE_FAULTS", "perf::PERF_COUNT_SW_PAGE_FAULTS", 1, 2 },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GPtrArray) specs = event_specs_new();
		assert_ok(resolve(*state, cases[i].text, specs));
		const struct event_spec *spec = specs->pdata[0];
		assert_string_equal(spec->name, cases[i].name);
		assert_int_equal(spec->attr.type, cases[i].type);
		assert_int_equal(spec->attr.config, cases[i].config);
		assert_int_equal(spec->attr.config1, cases[i].config1);
	}
}

static void typos_are_named(void **state)
{
	static const char *const cases[][2] = {
		{ "cpu-clok", "did you mean \"cpu-clock\"" },
		{ "L1-dcache-laods", "did you mean \"L1-dcache-loads\"" },
		{ "cycles:x", "unknown modifier \":x\"" },
		{ "cycles:pppp", "more precision" },
		{ "big/umsk=1/", "did you mean \"umask\"" },
		{ "big/mem-load/", "did you mean \"mem-loads\"" },
		{ "big/umask=256/", "8 bits" },
		{ "big/umask=one/", "no number" },
		{ "bigg/event=1/", "did you mean \"big\"" },
		{ "big/event=1", "closing /" },
		{ "cpu-clock/period=0/", "at least 1" },
		{ "cpu-clock/umask=1/", "unknown term" },
		{ "{cycles,instructions", "closing }" },
		{ "{cycles,{cs}}", "do not nest" },
		{ "cycles}", "closes no group" },
		{ "{cycles}:z", "unknown modifier" },
		{ "cycles,,cs", "name is missing" },
		{ "{}", "name is missing" },
		{ "", "name is missing" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GPtrArray) specs = event_specs_new();
		assert_fails(resolve(*state, cases[i][0], specs), ERROR_USAGE, cases[i][1]);
	}
}

static void pmus_count_on_their_own_cpus(void **state)
{
	g_autoptr(GPtrArray) specs = event_specs_new();
	assert_ok(resolve(*state, "big/event=1/", specs));
	assert_ok(resolve(*state, "memory/config=1/", specs));
	const GArray *encodings = ((struct event_spec *)specs->pdata[0])->encodings;
	assert_int_equal(encodings->len, 1);
	assert_int_equal(g_array_index(encodings, struct event_encoding, 0).type, 4);
	assert_true(event_spec_counts_on(specs->pdata[1], 0));
	assert_false(event_spec_counts_on(specs->pdata[1], 1));
}

static GPtrArray *plan(const char *events, struct plan_options options,
		       const struct kernel_support *support)
{
	g_autoptr(GArray) requests = g_array_new(false, false, sizeof(struct event_request));
	struct event_request request = { .events = (char *)events };
	g_array_append_vals(requests, &request, events != NULL);
	options.requests = requests;
	GPtrArray *groups = NULL;
	assert_ok(plan_make(&options, support, true, &groups));
	return groups;
}

static const struct event_spec *member(const GPtrArray *groups, unsigned group, unsigned index)
{
	return ((const GPtrArray *)groups->pdata[group])->pdata[index];
}

static void the_default_is_cpu_clock_even_with_a_pmu(void **state)
{
	struct kernel_support support = { .kernel_samples = true,
					  .cycles = true,
					  .max_frequency = 500 };
	g_autoptr(GPtrArray) groups = plan(NULL, (struct plan_options){ 0 }, &support);
	assert_string_equal(member(groups, 0, 0)->name, "cpu-clock");
	assert_true(member(groups, 0, 0)->attr.freq);
	assert_int_equal(member(groups, 0, 0)->attr.sample_freq, 99);
}

static void an_old_kernel_gets_only_what_it_knows(void **state)
{
	struct kernel_support support = { .kernel_samples = true, .max_frequency = 500 };
	struct plan_options options = { .defer_callchains = true, .default_speed = { true, 1000 } };
	g_autoptr(GPtrArray) groups = plan("{cpu-clock,faults}:S", options, &support);
	for (unsigned i = 0; i < 2; i++) {
		const struct perf_event_attr *attr = &member(groups, 0, i)->attr;
		assert_int_equal(attr->sample_freq, 500);
		assert_int_equal(attr->sample_type,
				 NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_PERIOD);
		assert_int_equal(attr->read_format, PERF_FORMAT_ID |
							    PERF_FORMAT_TOTAL_TIME_ENABLED |
							    PERF_FORMAT_TOTAL_TIME_RUNNING);
		assert_false(attr_flags(attr) & ATTR_FLAG_DEFER_CALLCHAIN);
	}
	const struct perf_event_attr *sideband = &member(groups, 1, 0)->attr;
	assert_true(sideband->mmap2 && sideband->comm && sideband->task);
	assert_false(sideband->build_id || sideband->cgroup ||
		     attr_flags(sideband) & ATTR_FLAG_DEFER_OUTPUT);
}

static void a_user_without_privileges_keeps_to_user_space(void **state)
{
	struct kernel_support support = { .max_frequency = 500 };
	g_autoptr(GPtrArray) groups =
		plan("cycles,cycles:p,cs/period=2/,faults:k", (struct plan_options){ 0 }, &support);
	static const char *const names[] = { "cycles:u", "cycles:pu", "cs/period=2/u", "faults:k" };
	for (unsigned i = 0; i < G_N_ELEMENTS(names); i++) {
		assert_string_equal(member(groups, i, 0)->name, names[i]);
		assert_int_equal(member(groups, i, 0)->attr.exclude_kernel, i < 3);
	}
}

static void nameless_events_get_perfs_names(void **state)
{
	static const struct {
		uint32_t type;
		uint64_t config;
		const char *name;
	} cases[] = {
		{ PERF_TYPE_HARDWARE, 0, "cycles" },
		{ PERF_TYPE_HARDWARE, 10ULL << 32 | 4, "branches" },
		{ PERF_TYPE_HARDWARE, 7, "stalled-cycles-frontend" },
		{ PERF_TYPE_HARDWARE, 10, "0/config=0xa/" },
		{ PERF_TYPE_SOFTWARE, 2, "page-faults" },
		{ PERF_TYPE_SOFTWARE, 3, "context-switches" },
		{ PERF_TYPE_SOFTWARE, 4, "cpu-migrations" },
		{ PERF_TYPE_SOFTWARE, 10, "bpf-output" },
		{ PERF_TYPE_HW_CACHE, 0x102, "LLC-stores" },
		{ PERF_TYPE_HW_CACHE, 0x10203, "dTLB-prefetch-misses" },
		{ PERF_TYPE_HW_CACHE, 0x20000, "3/config=0x20000/" },
		{ PERF_TYPE_TRACEPOINT, 316, "tracepoint:316" },
		{ PERF_TYPE_RAW, 0x1a8, "raw 0x1a8" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct event event = { .attr = { .type = cases[i].type,
						 .config = cases[i].config } };
		g_autofree char *name = generic_event_display_name(&event);
		assert_string_equal(name, cases[i].name);
	}
	assert_false(generic_event_find("bpf-output", &(uint32_t){ 0 }, &(uint64_t){ 0 }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_give_the_kernels_numbers),
		cmocka_unit_test(nameless_events_get_perfs_names),
		cmocka_unit_test(typos_are_named),
		cmocka_unit_test(pmus_count_on_their_own_cpus),
		cmocka_unit_test(the_default_is_cpu_clock_even_with_a_pmu),
		cmocka_unit_test(an_old_kernel_gets_only_what_it_knows),
		cmocka_unit_test(a_user_without_privileges_keeps_to_user_space),
	};
	return cmocka_run_group_tests(tests, make_pmus, remove_pmus);
}
