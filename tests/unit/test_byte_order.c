/* The bit-fields, which `dump` does not show and stock perf 6.1 does not swap in full. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/import/byte_order.h"
#include "shared/perf/sample.h"

/* A big-endian compiler puts the first bit-field at the top of the word. */
static uint64_t big_endian_field(unsigned offset, unsigned width, uint64_t value)
{
	return GUINT64_TO_BE(value << (64 - offset - width));
}

static void test_attr_flags_keep_their_values(void **state)
{
	struct perf_event_attr attr = {
		.sample_type = GUINT64_TO_BE(PERF_SAMPLE_IP),
		.clockid = GINT32_TO_BE(4),
		.sample_max_stack = GUINT16_TO_BE(127),
	};
	attr_set_flags(&attr, big_endian_field(1, 1, 1) | big_endian_field(15, 2, 2) |
				      big_endian_field(18, 1, 1));
	byte_order_swap_attr((uint8_t *)&attr, sizeof(attr));

	struct perf_event_attr expected = {
		.sample_type = PERF_SAMPLE_IP,
		.inherit = 1,
		.precise_ip = 2,
		.sample_id_all = 1,
		.clockid = 4,
		.sample_max_stack = 127,
	};
	assert_memory_equal(&attr, &expected, sizeof(attr));
}

static void test_branch_flags_keep_their_values(void **state)
{
	g_autoptr(EventTable) events = event_table_new();
	struct perf_event_attr attr = { .sample_type =
						PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_CGROUP };
	struct event *event = NULL;
	assert_null(event_table_add(events, &attr, "branches", &event));

	uint64_t words[] = {
		GUINT64_TO_BE((uint64_t)PERF_RECORD_SAMPLE << 32 | 6 * sizeof(uint64_t)),
		GUINT64_TO_BE(1),
		GUINT64_TO_BE(0x1000),
		GUINT64_TO_BE(0x2000),
		big_endian_field(0, 1, 1) | big_endian_field(4, 16, 0x1234) |
			big_endian_field(20, 4, PERF_BR_CALL),
		GUINT64_TO_BE(77),
	};
	uint8_t *bytes = (uint8_t *)words;
	byte_order_swap_framing(bytes, sizeof(words));
	assert_null(byte_order_swap_fields(events, bytes, sizeof(words)));

	struct record record = { PERF_RECORD_SAMPLE, 0, { bytes, sizeof(words) } };
	struct sample sample;
	assert_null(sample_parse(events, &record, &sample));
	assert_int_equal(sample.cgroup, 77);
	struct perf_branch_entry expected = {
		.from = 0x1000, .to = 0x2000, .mispred = 1, .cycles = 0x1234, .type = PERF_BR_CALL
	};
	assert_memory_equal(sample.branches.data + sizeof(uint64_t), &expected, sizeof(expected));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_attr_flags_keep_their_values),
		cmocka_unit_test(test_branch_flags_keep_their_values),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
