/* A live recording drops the ticks that find a CPU idling, and nothing else. */
#include <glib/gstdio.h>
#include <unistd.h>

#include "tests/unit/pipeline_rig.h"
#include "tests/unit/unit.h"

#define AT(offset) (KERNEL_TEXT + (offset) + 0x10)
#define IN_KERNEL(...) WORDS(PERF_CONTEXT_KERNEL, __VA_ARGS__)

#define DO_IDLE AT(0x100)
#define SOFTIRQS AT(0x200)
#define COPY AT(0x300)
#define KTHREAD AT(0x400)
#define NEW_DRIVER AT(0x500)
#define NEW_ENTRY AT(0x700)

static const char kallsyms[] = "ffffffff81000000 T _stext\n"
			       "ffffffff81000100 t do_idle.isra.0\n"
			       "ffffffff81000200 t handle_softirqs\n"
			       "ffffffff81000300 T __irqentry_text_end\n"
			       "ffffffff81000300 T __irqentry_text_start\n"
			       "ffffffff81000300 T memcpy\n"
			       "ffffffff81000400 t kthread\n"
			       "ffffffff81000500 T __cpuidle_text_start\n"
			       "ffffffff81000500 t new_driver\n"
			       "ffffffff81000600 T __cpuidle_text_end\n"
			       "ffffffff81000700 T __softirqentry_text_start\n"
			       "ffffffff81000700 T new_entry\n"
			       "ffffffff81000800 T __softirqentry_text_end\n"
			       "ffffffff81000800 T _etext\n";

static const char hidden_kallsyms[] = "0000000000000000 T _stext\n"
				      "0000000000000000 t do_idle\n"
				      "0000000000000000 T _etext\n";

static const struct perf_event_attr cpu_clock = {
	.type = PERF_TYPE_SOFTWARE,
	.config = PERF_COUNT_SW_CPU_CLOCK,
	.sample_period = 10,
	.sample_type = RIG_FIELDS,
};

static int make_file(void **state)
{
	return close(g_file_open_tmp(NULL, (char **)state, NULL));
}

static int remove_file(void **state)
{
	g_autofree char *path = *state;
	return g_unlink(path);
}

static Rig *live_rig(const char *path, const char *symbols, struct perf_event_attr clock)
{
	Rig *rig = rig_new(1 << 20, 0);
	assert_true(g_file_set_contents(path, symbols, -1, NULL));
	rig->options.kallsyms = path;
	rig_add_event(rig, "clock", clock);
	return rig;
}

static bool is_dropped(Rig *rig, uint32_t pid, struct span callchain)
{
	uint64_t before = pipeline_idle_ticks(rig->pipeline);
	rig_sample(rig, (struct rig_sample){ .pid = pid, .callchain = callchain });
	return pipeline_idle_ticks(rig->pipeline) > before;
}

static void test_names_and_sections_tell_idling(void **state)
{
	g_autoptr(Rig) rig = live_rig(*state, kallsyms, cpu_clock);
	rig_start(rig);

	assert_true(is_dropped(rig, 0, IN_KERNEL(COPY, DO_IDLE)));
	assert_true(is_dropped(rig, 0, IN_KERNEL(NEW_DRIVER)));
	assert_false(is_dropped(rig, 0, IN_KERNEL(COPY, SOFTIRQS, NEW_DRIVER, DO_IDLE)));
	assert_false(is_dropped(rig, 0, IN_KERNEL(COPY, NEW_ENTRY, NEW_DRIVER, DO_IDLE)));
	/* A kernel thread that injects idle time, and tasks outside the pid namespace. */
	assert_false(is_dropped(rig, 9, IN_KERNEL(DO_IDLE, KTHREAD)));
	assert_false(is_dropped(rig, 0, IN_KERNEL(COPY, KTHREAD)));
	assert_false(is_dropped(rig, 0, IN_KERNEL(COPY, PERF_CONTEXT_USER, 0x1000)));
	assert_false(is_dropped(rig, 0, WORDS(PERF_CONTEXT_USER, 0x1000)));

	rig_finish(rig);
	assert_int_equal(rig_totals(rig, 0).samples, 6);
	assert_int_equal(rig_totals(rig, 0).lost_events, 0);
	assert_true(g_array_index(rig_chunk(rig, 0)->envelope->events, struct envelope_event, 0)
			    .without_idle);
}

static void test_without_names_ticks_show_where_interrupts_come(void **state)
{
	g_autoptr(Rig) rig = live_rig(*state, hidden_kallsyms, cpu_clock);
	rig_start(rig);

	/* One tick at a return address must not make the halt below it pass for an interrupt. */
	assert_true(is_dropped(rig, 0, IN_KERNEL(DO_IDLE)));
	for (unsigned i = 0; i < 20; i++)
		assert_true(is_dropped(rig, 0, IN_KERNEL(NEW_DRIVER, AT(1), AT(2), DO_IDLE)));
	/* More leaves than the stage remembers. */
	for (uint64_t i = 0; i < 5000; i++)
		assert_false(is_dropped(rig, 0,
					IN_KERNEL(AT(0x1000 + i), SOFTIRQS, NEW_ENTRY, NEW_DRIVER,
						  AT(1), AT(2), DO_IDLE)));
	assert_true(is_dropped(rig, 0, IN_KERNEL(COPY, DO_IDLE)));
	assert_false(is_dropped(rig, 0, IN_KERNEL(COPY, PERF_CONTEXT_USER, 0x1000)));
}

static void test_private_callchain_decides_and_is_not_stored(void **state)
{
	struct perf_event_attr attr = cpu_clock;
	attr.exclude_callchain_user = true;
	g_autoptr(Rig) rig = live_rig(*state, kallsyms, attr);
	rig_start(rig);

	assert_true(is_dropped(rig, 0, IN_KERNEL(COPY, DO_IDLE)));
	assert_false(is_dropped(rig, 0, IN_KERNEL(COPY, SOFTIRQS, DO_IDLE)));
	assert_string_equal(rig_finish(rig), "1 clock swapper 0/0 10\n");
	assert_false(event_table_at(rig_chunk(rig, 0)->events, 0)->attr.sample_type &
		     PERF_SAMPLE_CALLCHAIN);
}

static Rig *group_rig(const char *path, bool exclude_idle)
{
	struct perf_event_attr leader = cpu_clock, member = cpu_clock;
	leader.sample_type |= PERF_SAMPLE_READ;
	leader.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID;
	leader.exclude_idle = exclude_idle;
	member.config = PERF_COUNT_SW_PAGE_FAULTS;

	Rig *rig = live_rig(path, kallsyms, leader);
	rig_add_event(rig, "faults", member);
	rig_start(rig);
	return rig;
}

static void read_group(Rig *rig, uint32_t pid, uint64_t ip, uint64_t ns, uint64_t faults)
{
	rig_sample(rig, (struct rig_sample){ .pid = pid,
					     .counts = WORDS(2, ns, rig_id(0), faults, rig_id(1)),
					     .callchain = IN_KERNEL(ip) });
}

static void test_group_read_drops_idle_time_and_keeps_other_counts(void **state)
{
	g_autoptr(Rig) rig = group_rig(*state, false);
	read_group(rig, 5, COPY, 10, 3);
	read_group(rig, 0, DO_IDLE, 20, 4);
	read_group(rig, 0, DO_IDLE, 30, 4);
	read_group(rig, 5, COPY, 41, 9);
	rig_finish(rig);
	assert_int_equal(rig_totals(rig, 0).period, 10 + 11);
	assert_int_equal(rig_totals(rig, 1).period, 9);
}

static void test_group_read_leaves_out_the_ticks_that_the_kernel_excludes(void **state)
{
	g_autoptr(Rig) rig = group_rig(*state, true);
	read_group(rig, 5, COPY, 11, 3);
	read_group(rig, 5, COPY, 1000, 90);
	rig_finish(rig);
	assert_int_equal(rig_totals(rig, 0).period, 11 + 10);
	assert_int_equal(rig_totals(rig, 1).period, 90);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_names_and_sections_tell_idling),
		cmocka_unit_test(test_without_names_ticks_show_where_interrupts_come),
		cmocka_unit_test(test_private_callchain_decides_and_is_not_stored),
		cmocka_unit_test(test_group_read_drops_idle_time_and_keeps_other_counts),
		cmocka_unit_test(test_group_read_leaves_out_the_ticks_that_the_kernel_excludes),
	};
	return cmocka_run_group_tests(tests, make_file, remove_file);
}
