/* The pieces of live waits: they add up, whatever the cuts and however late a source is. */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "agent/pipeline/stages/open_waits.h"
#include "tests/unit/pipeline_rig.h"

#define START UINT64_C(100)

static const char switch_format[] = "name: sched_switch\nID: 1\nformat:\n"
				    "\tfield:long prev_state;\toffset:0;\tsize:8;\tsigned:1;\n";

static unsigned stacks_read;

/* A thread has the frame of its tid, and has run if its switches are odd. */
static bool read_stack(void *context, uint64_t switches, struct sample *sample)
{
	static uint64_t callchain[2] = { PERF_CONTEXT_USER };
	stacks_read++;
	callchain[1] = sample->tid;
	sample->misc = PERF_RECORD_MISC_USER;
	sample->callchain = (struct span){ (const uint8_t *)callchain, sizeof(callchain) };
	return switches % 2 == 0;
}

static Rig *start(uint64_t time, uint64_t cut_bytes)
{
	Rig *rig = rig_new(cut_bytes, 0);
	rig->stream->imported = false;
	rig->stream->origin.perf_ns = rig->time = time;
	struct event *event =
		rig_add_event(rig, "switch",
			      (struct perf_event_attr){ .sample_period = 1,
							.sample_type = RIG_FIELDS | PERF_SAMPLE_RAW,
							.context_switch = 1 });
	event->tracepoint =
		(struct tracepoint){ g_strdup("sched"), g_strdup(switch_format), .long_size = 8 };
	rig->options.offcpu_switch = event;
	rig->options.hooks.read_stack = read_stack;
	rig_start(rig);
	return rig;
}

static OpenWaits *waits_of(const Rig *rig)
{
	return pipeline_waits(rig->pipeline);
}

/* Finishes the stream. Each of its waits must lie in its chunk's span. */
static GArray *finish(Rig *rig)
{
	GArray *pieces = g_array_new(false, false, sizeof(struct sample));
	rig_finish(rig);
	for (unsigned i = 0; i < rig->chunks->len; i++) {
		const struct chunk *chunk = rig_chunk(rig, i);
		assert_true(g_array_index(chunk->envelope->events, struct envelope_event, 1)
				    .within_span);
		for (struct cursor records = cursor_over(chunk->parts.body);
		     cursor_left(&records);) {
			struct record record;
			struct sample sample;
			must(record_next(&records, &record));
			if (record.type != PERF_RECORD_SAMPLE)
				continue;
			must(sample_parse(chunk->events, &record, &sample));
			if (sample.event->index != 1)
				continue;
			assert_true(sample.time - sample.period >= chunk->envelope->start_ns);
			g_array_append_val(pieces, sample);
		}
	}
	return pieces;
}

/* Each line is "TID STATE BEGAN FROM-TO FRAME [WAKER] [+]", and + says that the wait goes on. */
static void check(Rig *rig, const char *expected)
{
	g_autoptr(GArray) pieces = finish(rig);
	g_autoptr(GString) lines = g_string_new("");
	for (unsigned i = 0; i < pieces->len; i++) {
		const struct sample *piece = &g_array_index(pieces, struct sample, i);
		struct wait_details details = sample_wait(piece);
		g_string_append_printf(
			lines, "%u %c %" PRIu64 " %" PRIu64 "-%" PRIu64 " %" PRIu64 "%s%s%s\n",
			piece->tid, "uart"[misc_wait_state(piece->misc)],
			piece -> time - details.elapsed_ns, piece->time - piece->period,
			piece->time, sample_depth(piece) ? sample_entry(piece, 1) : 0,
			*details.waker ? " " : "", details.waker,
			piece->misc & MISC_WAIT_GOES_ON ? " +" : "");
	}
	assert_string_equal(lines->str, expected);
}

static void cut_at(Rig *rig, uint64_t time)
{
	rig->time = time;
	rig_cut(rig);
}

static void leave(Rig *rig, uint64_t time, uint32_t tid, uint16_t flags)
{
	rig->time = time;
	rig_sample(rig, (struct rig_sample){ .pid = tid,
					     .callchain = WORDS(PERF_CONTEXT_USER, 7),
					     .raw = WORDS(1) });
	rig_record(rig, PERF_RECORD_SWITCH, PERF_RECORD_MISC_SWITCH_OUT | flags, tid,
		   (struct span){ 0 });
}

static void come_back(Rig *rig, uint64_t time, uint32_t tid)
{
	rig->time = time;
	rig_record(rig, PERF_RECORD_SWITCH, 0, tid, (struct span){ 0 });
}

#define THREAD(id, ...) (&(struct sample){ .pid = (id), .tid = (id), __VA_ARGS__ })
#define STACK(frame) .callchain = WORDS(PERF_CONTEXT_USER, frame)

static void test_switches_give_a_piece_for_each_chunk(void **state)
{
	g_autoptr(Rig) rig = start(START, 0);
	leave(rig, 110, 1, 0);
	leave(rig, 120, 2, PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
	cut_at(rig, 200);
	come_back(rig, 250, 2);
	cut_at(rig, 300);
	rig->time = 350;
	check(rig, "1 u 110 110-200 7 +\n2 r 120 120-200 7 +\n2 r 120 200-250 7\n"
		   "1 u 110 200-300 7 +\n1 u 110 300-350 7\n");
}

static void test_a_late_end_counts_nothing_twice(void **state)
{
	g_autoptr(Rig) rig = start(START, 0);
	struct wait sleep = { THREAD(1, STACK(5)), WAIT_ASLEEP, 110 };
	must(open_waits_begin(waits_of(rig), &sleep));
	cut_at(rig, 200);
	for (int repeat = 0; repeat < 2; repeat++) {
		must(open_waits_end(waits_of(rig), &sleep, 190,
				    &(struct wait_details){ .waker = "w" }));
		must(open_waits_end(waits_of(rig), &(struct wait){ THREAD(1), WAIT_RUNQUEUE, 190 },
				    230, NULL));
	}
	check(rig, "1 a 110 110-200 5 +\n1 a 110 200-201 5 w\n1 r 190 201-230 5\n");
}

static void test_a_late_beginning_stretches_the_chunk_to_the_start_at_most(void **state)
{
	g_autoptr(Rig) rig = start(START, 0);
	cut_at(rig, 200);
	must(open_waits_end(waits_of(rig), &(struct wait){ THREAD(1, STACK(5)), WAIT_ASLEEP, 40 },
			    250, NULL));
	must(open_waits_pass_summed(waits_of(rig),
				    &(struct wait){ THREAD(2, STACK(6)), WAIT_RUNQUEUE, 50 }, 250,
				    40, &(struct wait_details){ .count = 9 }));
	check(rig, "1 a 100 100-250 5\n2 r 100 220-250 6\n");
}

static void test_a_missing_stack_is_read_once_or_awaited(void **state)
{
	g_autoptr(Rig) rig = start(START, 0);
	stacks_read = 0;
	must(open_waits_begin(waits_of(rig), &(struct wait){ THREAD(1), WAIT_ASLEEP, 0, 2 }));
	must(open_waits_begin(waits_of(rig), &(struct wait){ THREAD(2), WAIT_ASLEEP, 150, 3 }));
	cut_at(rig, 200);
	must(open_waits_end(waits_of(rig), &(struct wait){ THREAD(2, STACK(9)), WAIT_ASLEEP, 150 },
			    201, NULL));
	cut_at(rig, 300);
	rig->time = 310;
	check(rig,
	      "1 a 100 100-200 1 +\n2 a 150 150-201 9\n1 a 100 200-300 1 +\n1 a 100 300-310 1\n");
	assert_int_equal(stacks_read, 2);
}

static void test_a_presumed_wait_counts_only_once_it_is_seen(void **state)
{
	g_autoptr(Rig) rig = start(START, 0);
	for (uint32_t tid = 1; tid <= 4; tid++)
		open_waits_presume(waits_of(rig), THREAD(tid));
	come_back(rig, 110, 1);
	leave(rig, 120, 2, 0);
	open_waits_sight(waits_of(rig), THREAD(2, STACK(8), .time = 130), 2);
	open_waits_sight(waits_of(rig), THREAD(3, STACK(8), .time = 130), 2);
	open_waits_sight(waits_of(rig), THREAD(5, STACK(8), .time = 130), 2);
	rig->time = 200;
	check(rig, "1 u 100 100-110 0\n2 u 120 120-200 7\n3 u 100 100-200 8\n5 u 130 130-200 8\n");
}

static void test_loss_invents_no_wait(void **state)
{
	g_autoptr(Rig) rig = start(START, 0);
	for (uint32_t tid = 1; tid <= 3; tid++)
		leave(rig, 110, tid, 0);
	come_back(rig, 150, 9);
	rig->time = 170;
	rig_record(rig, PERF_RECORD_LOST, 0, 9, WORDS(rig_id(0), 50));
	assert_true(open_waits_in_doubt(waits_of(rig)));
	come_back(rig, 180, 1);
	open_waits_sight(waits_of(rig), THREAD(2, STACK(8), .time = 190), 2);
	cut_at(rig, 200);
	rig->time = 210;
	check(rig, "1 u 110 110-150 7\n2 u 110 110-150 7\n3 u 110 110-150 7\n"
		   "1 u 170 170-180 7\n2 u 170 170-200 8 +\n2 u 170 200-210 8\n");
}

static void test_a_last_wait_counts_only_until_seen_if_the_thread_has_run(void **state)
{
	g_autoptr(Rig) rig = start(START, 0);
	for (uint32_t tid = 1; tid <= 2; tid++)
		must(open_waits_begin(waits_of(rig), &(struct wait){ THREAD(tid, .time = 120),
								     WAIT_ASLEEP, 110, tid }));
	rig->time = 200;
	check(rig, "1 a 110 110-120 0\n2 a 110 110-200 2\n");
}

static void test_a_wait_goes_on_in_the_next_stream(void **state)
{
	g_autoptr(Rig) old = start(START, 0);
	leave(old, 110, 1, 0);
	open_waits_expect_heir(waits_of(old));
	old->time = 200;
	check(old, "1 u 110 110-200 7 +\n");

	g_autoptr(Rig) heir = start(200, 0);
	open_waits_inherit(waits_of(heir), waits_of(old));
	come_back(heir, 260, 1);
	check(heir, "1 u 110 200-260 7\n");
}

/* By the numbers that the tracepoint reports: running, S, D, I, and preempted. */
static void test_idle_kernel_threads_do_not_wait(void **state)
{
	static const uint64_t states[] = { 0, 1, 2, 0x80, 0x100 };
	g_autoptr(Rig) rig = start(START, 0);
	for (uint32_t i = 0; i < G_N_ELEMENTS(states); i++)
		rig_sample(rig, (struct rig_sample){ .pid = i + 1,
						     .callchain = WORDS(PERF_CONTEXT_KERNEL, 3),
						     .raw = WORDS(states[i]) });
	rig->time = 200;
	check(rig, "1 u 100 100-200 3\n3 u 100 100-200 3\n5 u 100 100-200 3\n");
}

static void check_random_waits(uint32_t seed)
{
	enum {
		THREADS = 5
	};
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	g_autoptr(Rig) rig = start(START, seed % 2 ? 2048 : 0);
	uint64_t since[THREADS + 1] = { 0 }, waited[THREADS + 1] = { 0 };
	long count = 0;
	for (int step = 0; step < 300; step++) {
		uint32_t tid = g_rand_int_range(random, 0, THREADS + 1);
		uint64_t time = rig->time + g_rand_int_range(random, 1, 50);
		if (!tid)
			cut_at(rig, time);
		else if (since[tid])
			come_back(rig, time, tid);
		else
			leave(rig, time, tid, 0);
		count += tid && !since[tid];
		waited[tid] += since[tid] ? time - since[tid] : 0;
		since[tid] = since[tid] ? 0 : time;
	}
	rig->time++;
	g_autoptr(GArray) pieces = finish(rig);
	for (unsigned i = 0; i < pieces->len; i++) {
		const struct sample *piece = &g_array_index(pieces, struct sample, i);
		waited[piece->tid] -= piece->period;
		count -= !(piece->misc & MISC_WAIT_GOES_ON);
	}
	assert_int_equal(count, 0);
	for (uint32_t tid = 1; tid <= THREADS; tid++)
		assert_int_equal(waited[tid] + (since[tid] ? rig->time - since[tid] : 0), 0);
}

static void test_pieces_add_up_at_any_cuts(void **state)
{
	for (uint32_t seed = 0; seed < 20; seed++)
		check_random_waits(seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_switches_give_a_piece_for_each_chunk),
		cmocka_unit_test(test_a_late_end_counts_nothing_twice),
		cmocka_unit_test(test_a_late_beginning_stretches_the_chunk_to_the_start_at_most),
		cmocka_unit_test(test_a_missing_stack_is_read_once_or_awaited),
		cmocka_unit_test(test_a_presumed_wait_counts_only_once_it_is_seen),
		cmocka_unit_test(test_loss_invents_no_wait),
		cmocka_unit_test(test_a_last_wait_counts_only_until_seen_if_the_thread_has_run),
		cmocka_unit_test(test_a_wait_goes_on_in_the_next_stream),
		cmocka_unit_test(test_idle_kernel_threads_do_not_wait),
		cmocka_unit_test(test_pieces_add_up_at_any_cuts),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
