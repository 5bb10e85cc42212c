/* Group reads, deferred callchains and off-CPU time, each uncut and with one record a chunk. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/pipeline/stages/deferred.h"
#include "tests/unit/pipeline_rig.h"

#define USER PERF_CONTEXT_USER
#define KERNEL PERF_CONTEXT_KERNEL
#define DEFERRED CONTEXT_USER_DEFERRED

static void check(void (*scenario)(Rig *), const char *lines)
{
	for (uint64_t cut_bytes = 0; cut_bytes <= 1; cut_bytes++) {
		g_autoptr(Rig) rig = rig_new(cut_bytes, 0);
		scenario(rig);
		assert_string_equal(rig_finish(rig), lines);
	}
}

static void start_group(Rig *rig, bool inherit)
{
	rig_add_event(rig, "A",
		      (struct perf_event_attr){ .sample_period = 1000,
						.inherit = inherit,
						.sample_type = RIG_FIELDS | PERF_SAMPLE_READ,
						.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID |
							       PERF_FORMAT_LOST });
	rig_add_event(rig, "B", (struct perf_event_attr){ .sample_type = NORMAL_SAMPLE_FIELDS });
	rig_start(rig);
}

static void read_group(Rig *rig, uint32_t tid, uint64_t a, uint64_t b)
{
	rig_sample(rig, (struct rig_sample){ .pid = tid,
					     .counts = WORDS(2, a, rig_id(0), 0, b, rig_id(1), 0),
					     .callchain = WORDS(USER, 5) });
}

static void group_per_counter(Rig *rig)
{
	start_group(rig, false);
	read_group(rig, 1, 10, 3);
	read_group(rig, 2, 25, 3);
	read_group(rig, 1, 25, 7);
}

static void test_group_read_gives_differences(void **state)
{
	check(group_per_counter, "1 A :1 1/1 10 ?5\n1 B :1 1/1 3 ?5\n"
				 "1 A :2 2/2 15 ?5\n"
				 "1 B :1 1/1 4 ?5\n");
}

static void group_per_thread(Rig *rig)
{
	start_group(rig, true);
	read_group(rig, 1, 10, 0);
	read_group(rig, 2, 25, 0);
	rig_exit(rig, 1, 1);
	read_group(rig, 1, 12, 0);
	rig_fork(rig, 2, 2, 1, 1);
	read_group(rig, 1, 30, 0);
}

static void test_inherited_group_counts_per_thread(void **state)
{
	check(group_per_thread,
	      "1 A :1 1/1 10 ?5\n1 A :2 2/2 25 ?5\n1 A :1 1/1 2 ?5\n1 A :1 1/1 30 ?5\n");
}

static void test_member_has_the_leaders_speed(void **state)
{
	g_autoptr(Rig) rig = rig_new(0, 0);
	group_per_counter(rig);
	rig_finish(rig);
	const GArray *events = rig_chunk(rig, 0)->envelope->events;
	assert_int_equal(g_array_index(events, struct envelope_event, 1).speed, 1000);
	assert_int_equal(rig_totals(rig, 1).period, 7);
}

/* Event 0 is "clock", and 1 "switch". Thread 10 runs /old. */
static void start_two(Rig *rig, bool offcpu, bool switch_records)
{
	struct perf_event_attr attr = { .sample_period = 1,
					.sample_type = RIG_FIELDS,
					.context_switch = switch_records };
	rig_add_event(rig, "clock", attr);
	const struct event *sched_switch = rig_add_event(rig, "switch", attr);
	rig->options.offcpu_switch = offcpu ? sched_switch : NULL;
	rig_start(rig);
	rig_comm(rig, 10, 10, "old", true);
	rig_mmap(rig, 10, 0x1000, 0x1000, "/old");
}

static void waiting_sample(Rig *rig, unsigned event, uint32_t tid, uint64_t cookie)
{
	rig_sample(rig, (struct rig_sample){ .event = event,
					     .pid = tid,
					     .callchain = WORDS(KERNEL, 9, DEFERRED, cookie) });
}

static void user_stack(Rig *rig, uint32_t tid, uint64_t cookie, uint64_t frame)
{
	rig_record(rig, RECORD_CALLCHAIN_DEFERRED, 0, tid, WORDS(cookie, 1, frame));
}

static void shared_cookie(Rig *rig)
{
	start_two(rig, false, false);
	waiting_sample(rig, 0, 10, 7);
	waiting_sample(rig, 0, 11, 7);
	rig->time = 2;
	waiting_sample(rig, 1, 10, 7);
	waiting_sample(rig, 0, 10, 8);
	rig_cut(rig);
	rig->time = 3;
	user_stack(rig, 10, 8, 0x1008);
	user_stack(rig, 10, 7, 0x1007);
	user_stack(rig, 12, 7, 0x1009);
}

static void test_stack_joins_by_thread_and_cookie(void **state)
{
	check(shared_cookie, "1 clock old 10/10 1 ?9 /old+7\n"
			     "1 clock :11 11/11 1 ?9 cut\n"
			     "2 switch old 10/10 1 ?9 /old+7\n"
			     "2 clock old 10/10 1 ?9 /old+8\n");
}

static void change_before_stack(Rig *rig, uint64_t wait_ns)
{
	start_two(rig, false, false);
	waiting_sample(rig, 0, 10, 7);
	rig->time += wait_ns;
	rig_comm(rig, 10, 10, "new", true);
	rig_mmap(rig, 10, 0x1000, 0x1000, "/new");
	rig_exit(rig, 10, 10);
	rig_cut(rig);
	user_stack(rig, 10, 7, 0x1007);
}

static void change_soon(Rig *rig)
{
	change_before_stack(rig, 1);
}

static void change_late(Rig *rig)
{
	change_before_stack(rig, 10 * DEFERRED_HOLD_NS);
}

static void test_exec_and_exit_before_the_stack(void **state)
{
	check(change_soon, "1 clock old 10/10 1 ?9 /old+7\n");
	check(change_late, "1 clock old 10/10 1 ?9 /old+7\n");
}

static void test_long_wait_holds_back_nothing_else(void **state)
{
	g_autoptr(Rig) rig = rig_new(0, 0);
	start_two(rig, false, false);
	waiting_sample(rig, 0, 10, 7);
	waiting_sample(rig, 0, 11, 7);
	rig->time = 2;
	rig_sample(rig, (struct rig_sample){ .pid = 12 });
	rig->time = NS_PER_SECOND;
	rig_cut(rig);
	assert_string_equal(rig->lines->str, "2 clock :12 12/12 1\n");

	user_stack(rig, 10, 7, 0x1007);
	rig->time += DEFERRED_PARK_NS;
	rig_cut(rig);
	assert_string_equal(rig->lines->str, "2 clock :12 12/12 1\n"
					     "1 clock old 10/10 1 ?9 /old+7\n"
					     "1 clock :11 11/11 1 ?9 cut\n");
}

static void test_waiting_at_a_cut_makes_no_extra_chunk(void **state)
{
	g_autoptr(Rig) rig = rig_new(0, NS_PER_SECOND);
	rig->stream->imported = false;
	start_two(rig, false, false);
	for (uint64_t second = 1; second <= 3; second++) {
		rig->time = second * NS_PER_SECOND - 900 * NS_PER_MS;
		user_stack(rig, 10, second - 1, 0x1001);
		rig->time = second * NS_PER_SECOND - 100 * NS_PER_MS / second;
		rig_sample(rig, (struct rig_sample){ .pid = 10 });
		waiting_sample(rig, 0, 10, second);
		rig->time = second * NS_PER_SECOND;
		rig_cut(rig);
	}
	assert_int_equal(rig->chunks->len, 3);
}

static void test_waiting_is_bounded_in_size(void **state)
{
	enum {
		SAMPLES = 200000
	};
	g_autoptr(Rig) rig = rig_new(0, 0);
	start_two(rig, false, false);
	for (uint64_t cookie = 0; cookie < SAMPLES; cookie++)
		waiting_sample(rig, 0, 10, cookie);
	rig_cut(rig);
	assert_in_range(rig_totals(rig, 0).samples, SAMPLES / 2, SAMPLES - 1);
	rig_finish(rig);
	assert_int_equal(rig_totals(rig, 0).samples, SAMPLES);
}

static void check_sleeps(void (*scenario)(Rig *), const char *expected)
{
	for (uint64_t cut_bytes = 0; cut_bytes <= 1; cut_bytes++) {
		g_autoptr(Rig) rig = rig_new(cut_bytes, 0);
		scenario(rig);
		g_auto(GStrv) lines = g_strsplit(rig_finish(rig), "\n", -1);
		g_autoptr(GString) sleeps = g_string_new("");
		for (char **line = lines; *line; line++)
			if (strstr(*line, OFFCPU_EVENT_NAME))
				g_string_append_printf(sleeps, "%s\n", *line);
		assert_string_equal(sleeps->str, expected);
	}
}

static void switch_sample(Rig *rig, uint64_t time, uint32_t tid, uint64_t frame)
{
	rig->time = time;
	rig_sample(rig,
		   (struct rig_sample){ .event = 1, .pid = tid, .callchain = WORDS(USER, frame) });
}

static void leave(Rig *rig, uint64_t time, uint32_t tid, uint64_t frame)
{
	switch_sample(rig, time, tid, frame);
	rig_record(rig, PERF_RECORD_SWITCH, PERF_RECORD_MISC_SWITCH_OUT, tid, (struct span){ 0 });
}

static void come_back(Rig *rig, uint64_t time, uint32_t tid)
{
	rig->time = time;
	rig_record(rig, PERF_RECORD_SWITCH, 0, tid, (struct span){ 0 });
}

static void sleeps(Rig *rig)
{
	start_two(rig, true, true);
	come_back(rig, 50, 10);
	leave(rig, 100, 10, 0x1001);
	leave(rig, 110, 0, 0x1001);
	rig_cut(rig);
	come_back(rig, 400, 10);
	come_back(rig, 410, 0);
	leave(rig, 500, 11, 2);
	rig->time = 520;
	rig_record(rig, PERF_RECORD_SWITCH_CPU_WIDE, 0, 11, WORDS(10 | UINT64_C(10) << 32));
	rig_exit(rig, 11, 11);
	leave(rig, 530, 11, 3);
	leave(rig, 600, 10, 0x1002);
	rig->time = 1000;
}

static void test_sleeps(void **state)
{
	check_sleeps(sleeps, "400 offcpu-time old 10/10 300 /old+1\n"
			     "520 offcpu-time :11 11/11 20 ?2\n"
			     "1000 offcpu-time old 10/10 400 /old+2\n");
}

static void sleeps_without_switch_records(Rig *rig)
{
	start_two(rig, true, false);
	switch_sample(rig, 100, 10, 0x1001);
	switch_sample(rig, 150, 10, 0x1002);
	rig->time = 400;
	rig_sample(rig, (struct rig_sample){ .pid = 10 });
	rig->time = 1000;
}

static void test_old_simpleperf_sleeps_until_the_next_sample(void **state)
{
	check_sleeps(sleeps_without_switch_records, "150 offcpu-time old 10/10 50 /old+1\n"
						    "400 offcpu-time old 10/10 250 /old+2\n");
}

static void sleeps_with_loss(Rig *rig)
{
	start_two(rig, true, true);
	leave(rig, 100, 10, 0x1001);
	leave(rig, 120, 11, 2);
	leave(rig, 130, 12, 3);
	leave(rig, 140, 12, 4); /* its switch in was lost with no word */
	rig_exit(rig, 12, 12);
	come_back(rig, 200, 13);
	rig->time = 700;
	rig_record(rig, PERF_RECORD_LOST, 0, 13, WORDS(rig_id(0), 50));
	come_back(rig, 710, 10);
	rig->time = 1000;
}

static void test_loss_invents_no_sleep(void **state)
{
	check_sleeps(sleeps_with_loss, "710 offcpu-time old 10/10 110 /old+1\n"
				       "1000 offcpu-time :11 11/11 80 ?2\n");
}

static void sleep_with_deferred_stack(Rig *rig)
{
	start_two(rig, true, true);
	waiting_sample(rig, 1, 10, 7);
	come_back(rig, 2 * DEFERRED_PARK_NS + 1, 10);
	user_stack(rig, 10, 7, 0x1007);
}

static void test_sleep_gets_its_deferred_stack(void **state)
{
	check_sleeps(sleep_with_deferred_stack,
		     "120000000001 offcpu-time old 10/10 120000000000 ?9 /old+7\n");
}

static void perf_off_cpu(Rig *rig)
{
	rig_add_event(
		rig, OFFCPU_EVENT_NAME,
		(struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE,
					  .config = PERF_COUNT_SW_BPF_OUTPUT,
					  .sample_period = 1,
					  .sample_type = NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_RAW });
	rig_start(rig);
	rig_cgroup(rig, 3, "/web");
	rig_comm(rig, 10, 10, "old", true);
	rig_mmap(rig, 10, 0x1000, 0x1000, "/old");
	rig_exit(rig, 10, 10);
	rig->time = 9 * NS_PER_SECOND;
	rig_exit(rig, 20, 20);
	rig_sample(rig, (struct rig_sample){
				.pid = 99,
				.raw = WORDS(10 | UINT64_C(10) << 32, 777, 2, USER, 0x1004, 3) });
}

static void test_perf_off_cpu_payload_names_a_thread_long_gone(void **state)
{
	check(perf_off_cpu, "9000000000 offcpu-time old 10/10 777 /web /old+4\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_group_read_gives_differences),
		cmocka_unit_test(test_inherited_group_counts_per_thread),
		cmocka_unit_test(test_member_has_the_leaders_speed),
		cmocka_unit_test(test_stack_joins_by_thread_and_cookie),
		cmocka_unit_test(test_exec_and_exit_before_the_stack),
		cmocka_unit_test(test_long_wait_holds_back_nothing_else),
		cmocka_unit_test(test_waiting_at_a_cut_makes_no_extra_chunk),
		cmocka_unit_test(test_waiting_is_bounded_in_size),
		cmocka_unit_test(test_sleeps),
		cmocka_unit_test(test_old_simpleperf_sleeps_until_the_next_sample),
		cmocka_unit_test(test_loss_invents_no_sleep),
		cmocka_unit_test(test_sleep_gets_its_deferred_stack),
		cmocka_unit_test(test_perf_off_cpu_payload_names_a_thread_long_gone),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
