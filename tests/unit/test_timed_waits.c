/* The records of BPF give exact totals, even where some are lost, late or told twice. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "agent/bpf/wait_abi.h"
#include "agent/pipeline/stages/timed_waits.h"
#include "shared/perf/wait.h"
#include "shared/units.h"
#include "tests/unit/pipeline_rig.h"

#define MS(count) ((count)*NS_PER_MS)

struct totals {
	uint64_t ns[WAIT_STATE_COUNT], count[WAIT_STATE_COUNT];
};

static const struct wait_record thread = { .pid = 7, .tid = 7, .born = 1 };

static Rig *start(void)
{
	Rig *rig = rig_new(1 << 20, 0);
	rig->stream->imported = false;
	rig->stream->origin.perf_ns = rig->time = 1;
	rig->options.kernel_waits = rig_add_event(
		rig, OFFCPU_EVENT_NAME,
		(struct perf_event_attr){ .sample_period = 1,
					  .sample_type = RIG_FIELDS | PERF_SAMPLE_RAW });
	rig->options.wait_history = wait_history_new("/dev/null");
	rig_start(rig);
	return rig;
}

static void send(Rig *rig, uint64_t time, enum wait_record_kind kind, struct sums_record record)
{
	record.head.kind = kind;
	rig->time = time;
	must(pipeline_push_wait(rig->pipeline, (struct span){ (uint8_t *)&record, sizeof(record) },
				time));
}

static void send_wait(Rig *rig, uint64_t time, enum wait_record_kind kind, struct wait_times times)
{
	struct sums_record record = { thread };
	record.head.times = times;
	send(rig, time, kind, record);
	if (kind == WAIT_RECORD_SNAPSHOT)
		rig_cut(rig);
}

static void add_chunk(struct totals *totals, const struct chunk *chunk)
{
	for (struct cursor records = cursor_over(chunk->parts.body); cursor_left(&records);) {
		struct record record;
		struct sample sample;
		must(record_next(&records, &record));
		must(sample_parse(chunk->events, &record, &sample));
		totals->ns[misc_wait_state(sample.misc)] += sample.period;
		if (!(sample.misc & MISC_WAIT_GOES_ON))
			totals->count[misc_wait_state(sample.misc)] += sample_wait(&sample).count;
	}
}

static void finish(Rig *rig, struct totals expected)
{
	struct totals totals = { 0 };
	rig_finish(rig);
	for (unsigned i = 0; i < rig->chunks->len; i++)
		add_chunk(&totals, rig_chunk(rig, i));
	wait_history_free(rig->options.wait_history);
	rig_free(rig);
	for (unsigned state = 0; state < WAIT_STATE_COUNT; state++) {
		assert_int_equal(totals.ns[state], expected.ns[state]);
		assert_int_equal(totals.count[state], expected.count[state]);
	}
}

static void test_a_wait_has_its_states_across_cuts(void **state)
{
	Rig *rig = start();
	/* Each snapshot is taken 5 ms after its cut. */
	send_wait(rig, MS(100), WAIT_RECORD_SNAPSHOT,
		  (struct wait_times){ MS(10), MS(102), MS(105), MS(105), MS(105) });
	send_wait(rig, MS(200), WAIT_RECORD_SNAPSHOT,
		  (struct wait_times){ MS(10), MS(102), MS(110), MS(205), MS(205) });
	send_wait(rig, MS(230), WAIT_RECORD_ENDED,
		  (struct wait_times){ MS(10), MS(102), MS(110), MS(220), MS(230) });
	finish(rig, (struct totals){ { 0, MS(92), MS(18), MS(110) }, { 0, 1, 2, 1 } });
}

static void test_a_wait_whose_end_was_lost_counts_no_further(void **state)
{
	Rig *rig = start();
	send_wait(rig, MS(100), WAIT_RECORD_SNAPSHOT,
		  (struct wait_times){ MS(10), MS(105), MS(105), MS(105), MS(105) });
	send_wait(rig, MS(200), WAIT_RECORD_SNAPSHOT, (struct wait_times){ .back = MS(150) });
	rig->time = MS(900);
	finish(rig, (struct totals){ { 0, MS(90) + 1 }, { 0, 1 } });
}

static void test_a_snapshot_does_not_reopen_a_wait_that_has_ended(void **state)
{
	Rig *rig = start();
	send_wait(rig, MS(50), WAIT_RECORD_ENDED,
		  (struct wait_times){ MS(10), MS(50), MS(50), MS(50), MS(50) });
	send_wait(rig, MS(51), WAIT_RECORD_SNAPSHOT,
		  (struct wait_times){ MS(10), MS(49), MS(49), MS(49), MS(49) });
	rig->time = MS(900);
	finish(rig, (struct totals){ { 0, MS(40) }, { 0, 1 } });
}

static void check_random_sums(uint32_t seed)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	Rig *rig = start();
	struct totals truth = { 0 };
	struct sums_record record = { thread };
	for (uint64_t time = MS(1); time < MS(500); time += MS(1)) {
		int slot = g_rand_int_range(random, 0, SUM_SLOTS);
		uint64_t ns = g_rand_int_range(random, 1, NS_PER_MS / 2);
		enum wait_state state = slot < WAIT_CLASSES ? WAIT_ASLEEP : WAIT_RUNQUEUE;
		truth.ns[state] += ns;
		truth.count[state]++;
		record.sums.slots[slot].ns += ns;
		record.sums.slots[slot].count++;
		record.sums.first = record.sums.first ?: time - ns;
		record.sums.last = time;

		int choice = g_rand_int_range(random, 0, 20);
		if (choice == 0) {
			send(rig, time + MS(1), WAIT_RECORD_SNAPSHOT, record);
			rig_cut(rig);
		}
		if (choice <= 1)
			send(rig, time + MS(1), WAIT_RECORD_SUMS, record);
		if (choice <= 2) /* sent, or lost */
			record.sums.first = 0;
	}
	record.head.flags = WAIT_LAST;
	send(rig, MS(501), WAIT_RECORD_SUMS, record);
	finish(rig, truth);
}

static void test_sums_count_once_whatever_is_lost_or_repeated(void **state)
{
	for (uint32_t seed = 0; seed < 20; seed++)
		check_random_sums(seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_wait_has_its_states_across_cuts),
		cmocka_unit_test(test_a_wait_whose_end_was_lost_counts_no_further),
		cmocka_unit_test(test_a_snapshot_does_not_reopen_a_wait_that_has_ended),
		cmocka_unit_test(test_sums_count_once_whatever_is_lost_or_repeated),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
