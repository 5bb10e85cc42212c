/* Records, samples, TIME_CONV, ID_INDEX and tracing data, against bytes laid out by hand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "shared/perf/preamble.h"
#include "shared/perf/tracing_data.h"
#include "tests/unit/pipeline_rig.h"

#define HEADER(type, misc, size) ((type) | (uint64_t)(misc) << 32 | (uint64_t)(size) << 48)
#define PAIR(low, high) ((low) | (uint64_t)(high) << 32)
#define SWAP __builtin_bswap64

static struct record only_record(struct span bytes)
{
	struct cursor records = cursor_over(bytes);
	struct record record;
	must(record_next(&records, &record));
	assert_int_equal(cursor_left(&records), 0);
	return record;
}

static void assert_invalid(struct error *error)
{
	g_autoptr(Error) err = error;
	assert_true(err && err->code == ERROR_INVALID);
}

static struct event *add_event(EventTable *events, struct perf_event_attr attr, uint64_t id)
{
	struct event *event;
	must(event_table_add(events, &attr, NULL, &event));
	must(event_table_add_counter(events, event, (struct counter){ .id = id }));
	return event;
}

static void test_sizes_beyond_the_header(void **state)
{
	uint64_t size = 0;
	must(record_full_size(WORDS(HEADER(RECORD_AUXTRACE, 0, 48), 100000), &size));
	assert_int_equal(size, 100048);
	must(record_full_size(WORDS(HEADER(RECORD_TRACING_DATA, 0, 16), 4096), &size));
	assert_int_equal(size, 4112);
	/* simpleperf's old TRACING_DATA holds its payload inside its size. */
	must(record_full_size(WORDS(HEADER(RECORD_TRACING_DATA, 0, 4112), 4096), &size));
	assert_int_equal(size, 4112);
	must(record_full_size(WORDS(HEADER(RECORD_FIRST_SIMPLEPERF_TYPE, 2, 16), 0), &size));
	assert_int_equal(size, 0x20010);
	assert_invalid(record_full_size(WORDS(HEADER(PERF_RECORD_SAMPLE, 0, 0), 0), &size));
	assert_invalid(record_full_size(WORDS(HEADER(RECORD_AUXTRACE, 0, 48), UINT64_MAX), &size));
}

static void test_sample_with_many_fields(void **state)
{
	g_autoptr(EventTable) events = event_table_new();
	struct perf_event_attr attr = {
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
			       PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_CPU |
			       PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW |
			       PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_USER |
			       PERF_SAMPLE_STACK_USER | PERF_SAMPLE_WEIGHT | PERF_SAMPLE_CGROUP,
		.sample_period = 5,
		.read_format = PERF_FORMAT_ID,
		.branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX,
		.sample_regs_user = 0x3,
	};
	add_event(events, attr, 1);
	const struct event *second = add_event(events, attr, 2);
	struct record record = only_record(
		WORDS(HEADER(PERF_RECORD_SAMPLE, 2, 216), 0x1000, PAIR(10, 11), 999, 0xadd, 2, 3,
		      /* read */ 77, 2, /* callchain */ 1, 0x2000, /* raw */ PAIR(4, 0xabcd),
		      /* branches */ 1, 0, 0xf, 0x7, 0, /* registers */ 2, 0xa, 0xb,
		      /* stack */ 16, 1, 2, 8, /* weight */ 33, /* cgroup */ 44, 0));
	struct sample sample;
	must(sample_parse(events, &record, &sample));
	assert_ptr_equal(sample.event, second);
	assert_true(sample.ip == 0x1000 && sample.pid == 10 && sample.tid == 11);
	assert_true(sample.time == 999 && sample.cpu == 3 && sample.period == 5);
	assert_true(sample.user_stack.size == 8 && sample.cgroup == 44);

	struct event normal = { .attr = attr_normal_form(&attr) };
	g_autoptr(GByteArray) out = g_byte_array_new();
	sample.event = &normal;
	must(sample_write(out, &sample));
	assert_true(
		span_equal(span_of_array(out),
			   WORDS(HEADER(PERF_RECORD_SAMPLE, 2, 136), 2, 0x1000, PAIR(10, 11), 999,
				 0xadd, 3, 1, 0x2000, PAIR(4, 0xabcd), 1, 0, 0xf, 0x7, 0, 33, 44)));

	for (record.bytes.size = 200; record.bytes.size >= 8; record.bytes.size -= 8)
		assert_invalid(sample_parse(events, &record, &sample));
}

static void test_overlong_stack_loses_its_root(void **state)
{
	struct event event = { .attr.sample_type = RIG_FIELDS };
	g_autofree uint8_t *zeros = g_malloc0(1 << 17);
	struct sample sample = { .event = &event };
	g_autoptr(GByteArray) out = g_byte_array_new();
	must(sample_write(out, &sample));
	size_t without_stack = out->len;

	sample.callchain = (struct span){ zeros, 1 << 17 };
	must(sample_write(g_byte_array_set_size(out, 0), &sample));
	assert_int_equal(out->len, without_stack + STACK_DEPTH_MAX * sizeof(uint64_t));
	assert_int_equal(only_record(span_of_array(out)).misc, MISC_STACK_CUT);

	/* Beside other fields, the size of a record is the nearer limit. */
	event.attr.sample_type |= PERF_SAMPLE_RAW;
	sample.raw = (struct span){ zeros, 4092 };
	must(sample_write(g_byte_array_set_size(out, 0), &sample));
	assert_int_equal(out->len, RECORD_MAX_SIZE);
	assert_int_equal(only_record(span_of_array(out)).misc, MISC_STACK_CUT);
}

static uint64_t convert(struct span bytes, bool swapped, uint64_t counter)
{
	struct record record = { RECORD_TIME_CONV, 0, bytes };
	struct time_conv conv;
	uint64_t ns = 0;
	must(time_conv_parse(&record, swapped, &conv));
	assert_true(time_conv_to_ns(&conv, counter, &ns));

	g_autoptr(GByteArray) out = g_byte_array_new();
	time_conv_write(out, &conv);
	assert_true(swapped ? out->len == bytes.size : span_equal(span_of_array(out), bytes));
	return ns;
}

static void test_time_conv_short_form(void **state)
{
	/* The product passes 64 bits, and the sum wraps: 2^50 * 3 * 2^29 >> 31, less 1000. */
	const uint64_t counter = UINT64_C(1) << 50, mult = UINT64_C(3) << 29,
		       zero = (uint64_t)-1000;
	const uint64_t ns = (UINT64_C(3) << 48) - 1000, header = HEADER(RECORD_TIME_CONV, 0, 32);
	assert_int_equal(convert(WORDS(header, 31, mult, zero), false, counter), ns);
	assert_int_equal(convert(WORDS(header, SWAP(31), SWAP(mult), SWAP(zero)), true, counter),
			 ns);
}

static void test_time_conv_extended_form(void **state)
{
	/* A counter of 16 bits that read 0x1fff0 last, and has wrapped to 0x0010. */
	const uint64_t header = HEADER(RECORD_TIME_CONV, 0, 56), ns = 7 + 0x20010 * 3;
	assert_int_equal(convert(WORDS(header, 1, 6, 7, 0x1fff0, 0xffff, 0x0101), false, 0x10), ns);
	assert_int_equal(convert(WORDS(header, SWAP(1), SWAP(6), SWAP(7), SWAP(0x1fff0),
				       SWAP(0xffff), 0x0101),
				 true, 0x10),
			 ns);
	assert_int_equal(convert(WORDS(header, 1, 6, 7, 0x1fff0, 0xffff, 0x0001), false, 0x10), 55);

	struct record none = only_record(WORDS(header, 1, 6, 7, 0, 0, 0));
	struct time_conv conv;
	uint64_t unset;
	must(time_conv_parse(&none, false, &conv));
	assert_false(time_conv_to_ns(&conv, 1, &unset));
}

static EventTable *read_back(const EventTable *events, unsigned *id_index_records)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	struct time_conv conv = { 0 };
	EventTable *again = event_table_new();
	preamble_write(out, events, &conv);

	struct cursor records = cursor_over(span_of_array(out));
	cursor_span(&records, PERF_PIPE_HEADER_SIZE);
	for (*id_index_records = 0; cursor_left(&records);) {
		struct record record;
		must(record_next(&records, &record));
		must(preamble_read(&record, again, &conv));
		*id_index_records += record.type == RECORD_ID_INDEX;
	}
	return again;
}

static void test_many_counters(void **state)
{
	/* Around the most that one ID_INDEX record, and one ATTR record, can hold. */
	static const unsigned counts[] = { 2046, 2047, 8173, 8174, 8175, 20000 };
	for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
		g_autoptr(EventTable) events = event_table_new();
		struct event *large = add_event(events, (struct perf_event_attr){ 0 }, 1);
		add_event(events, (struct perf_event_attr){ 0 }, 1000000);
		for (unsigned id = 1; id <= counts[i]; id++)
			must(event_table_add_counter(events, large,
						     (struct counter){ id, id % 64, id % 64, -1 }));

		unsigned records;
		g_autoptr(EventTable) again = read_back(events, &records);
		assert_int_equal(records, counts[i] / 2047 + 1);
		assert_int_equal(event_table_count(again), 2);
		assert_int_equal(event_table_at(again, 0)->counters->len, counts[i]);
		assert_memory_equal(event_table_at(again, 0)->counters->data, large->counters->data,
				    counts[i] * sizeof(struct counter));
	}
}

static void test_tracepoint_formats_in_both_byte_orders(void **state)
{
	for (int big_endian = 0; big_endian < 2; big_endian++) {
		g_autoptr(EventTable) events = event_table_new();
		struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT, .config = 321 };
		event_set_tracepoint(add_event(events, attr, 1),
				     &(struct tracepoint){ "sched", "name: wake\nID: 9\nformat:\n",
							   big_endian, 8 });
		unsigned records;
		g_autoptr(EventTable) again = read_back(events, &records);
		const struct event *event = event_table_at(again, 0);
		assert_string_equal(event->name, "sched:wake");
		assert_string_equal(event->tracepoint.format, "name: wake\nID: 321\nformat:\n");
		assert_int_equal(event->tracepoint.big_endian, big_endian);
		assert_invalid(tracing_data_read(WORDS(1, 2, 3), again));
	}
}

static void test_module_ids_in_mmap_records(void **state)
{
	for (int kind = MODULE_BUILD_ID; kind < MODULE_KIND_COUNT; kind++) {
		struct mmap_record mmap = { .module = module_id_make(kind, "0123456789abcdef", 16),
					    .path = "/bin/true" };
		g_autoptr(GByteArray) out = g_byte_array_new();
		mmap_record_write(out, &mmap, &(struct sample_id){ 0 });

		struct record record = only_record(span_of_array(out));
		struct mmap_record again;
		must(mmap_record_parse(&record, &again));
		assert_memory_equal(&again.module, &mmap.module, sizeof(mmap.module));
		assert_string_equal(again.path, mmap.path);
		assert_int_equal(record.misc == PERF_RECORD_MISC_MMAP_BUILD_ID,
				 kind == MODULE_BUILD_ID);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_sizes_beyond_the_header),
		cmocka_unit_test(test_sample_with_many_fields),
		cmocka_unit_test(test_overlong_stack_loses_its_root),
		cmocka_unit_test(test_time_conv_short_form),
		cmocka_unit_test(test_time_conv_extended_form),
		cmocka_unit_test(test_many_counters),
		cmocka_unit_test(test_tracepoint_formats_in_both_byte_orders),
		cmocka_unit_test(test_module_ids_in_mmap_records),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
