/* Records get from the rings into time order. The test writes the rings, as the kernel would. */
#include "agent/capture/drain.h"
#include "agent/capture/live_record.h"
#include "agent/capture/merge.h"
#include "agent/host/procfs.h"
#include "shared/perf/sample.h"
#include "tests/unit/unit.h"

enum {
	RING_SIZE = 4096,
	SAMPLE_SIZE = 48,
	STACK_RESERVED = 1024,
	STACK_EVENT = 5,
};

/* serial stands where the pid does. */
static void put_record(GByteArray *out, uint32_t type, uint64_t id, uint64_t time, uint32_t serial)
{
	struct sample_id sample_id = { .pid = serial, .cpu = 1, .time = time, .id = id };
	size_t start = record_begin(out, type, 0);
	if (type == PERF_RECORD_SAMPLE) {
		const uint64_t fields[] = { id, 0x1000, serial, time, sample_id.cpu };
		put_bytes(out, fields, sizeof(fields));
	}
	record_end(out, start, type == PERF_RECORD_SAMPLE ? NULL : &sample_id);
}

static void write_to_ring(struct ring *ring, const GByteArray *records)
{
	assert_true(ring_waiting(ring) + records->len <= ring->size);
	for (unsigned i = 0; i < records->len; i++)
		ring->data[ring->page->data_head++ % ring->size] = records->data[i];
}

static GArray *one_ring(struct perf_event_mmap_page *page, uint8_t *data)
{
	GArray *rings = g_array_new(false, false, sizeof(struct ring));
	struct ring ring = { .cpu = 1, .fd = -1, .page = page, .data = data, .size = RING_SIZE };
	return g_array_append_val(rings, ring);
}

static void records_that_wrap_come_out_whole(void **state)
{
	struct perf_event_mmap_page page = { 0 };
	uint8_t data[RING_SIZE];
	g_autoptr(GArray) rings = one_ring(&page, data);
	g_autoptr(Drain) drain = NULL;
	assert_ok(drain_start(rings, 1 << 16, 768 << 10, &drain));

	for (uint32_t round = 0; round < 200; round++) {
		g_autoptr(GByteArray) records = g_byte_array_new();
		for (uint32_t i = 0; i < round % 50; i++)
			put_record(records, i % 3 ? PERF_RECORD_SAMPLE : PERF_RECORD_SWITCH, 7,
				   round, i);
		write_to_ring(&g_array_index(rings, struct ring, 0), records);
		assert_true(span_equal(drain_take(drain).records, span_of_array(records)));
		if (round % 3)
			drain_give_back(drain);
	}
}

static void a_reader_that_keeps_up_needs_one_buffer(void **state)
{
	struct perf_event_mmap_page page = { 0 };
	uint8_t data[RING_SIZE];
	g_autoptr(GArray) rings = one_ring(&page, data);
	g_autoptr(Drain) drain = NULL;
	assert_ok(drain_start(rings, 1 << 16, 768 << 10, &drain));
	g_autoptr(GByteArray) records = g_byte_array_new();
	put_record(records, PERF_RECORD_SAMPLE, 7, 1, 1);

	const uint8_t *buffers[2];
	for (int round = 0; round < 2; round++) {
		write_to_ring(&g_array_index(rings, struct ring, 0), records);
		buffers[round] = drain_take(drain).records.data;
		drain_give_back(drain);
	}
	assert_ptr_equal(buffers[0], buffers[1]);
}

static uint64_t dropped_of(const struct drain_batch *batch, uint64_t id)
{
	const struct dropped_samples *dropped = g_hash_table_lookup(batch->dropped, &id);
	return dropped ? dropped->count : 0;
}

static void a_full_queue_drops_samples_first_and_counts_them(void **state)
{
	struct perf_event_mmap_page page = { .data_head = 4000, .data_tail = 4000 };
	uint8_t data[RING_SIZE];
	g_autoptr(GArray) rings = one_ring(&page, data);
	g_autoptr(Drain) drain = NULL;
	assert_ok(drain_start(rings, 1024, 768 << 10, &drain));

	g_autoptr(GByteArray) records = g_byte_array_new();
	for (uint32_t i = 0; i < 60; i++)
		put_record(records, PERF_RECORD_SAMPLE, 7 + i % 2, i, i);
	for (uint32_t i = 0; i < 10; i++)
		put_record(records, PERF_RECORD_SWITCH, 9, 60 + i, i);
	write_to_ring(&g_array_index(rings, struct ring, 0), records);

	uint64_t kept[10] = { 0 }, dropped[10] = { 0 };
	for (int round = 0; round < 2; round++) {
		struct drain_batch batch = drain_take(drain);
		for (struct cursor cursor = cursor_over(batch.records); cursor_left(&cursor);) {
			struct record record;
			assert_ok(record_next(&cursor, &record));
			kept[live_record_sample_id(&record).id]++;
		}
		for (uint64_t id = 7; id <= 9; id++)
			dropped[id] += dropped_of(&batch, id);
	}
	assert_int_equal(kept[7] + kept[8], 1024 * 7 / 8 / SAMPLE_SIZE);
	assert_int_equal(kept[7] + dropped[7], 30);
	assert_int_equal(kept[8] + dropped[8], 30);
	assert_int_equal(kept[9], 10);
	assert_int_equal(dropped[9], 0);
}

static EventTable *event_with_stacks(void)
{
	EventTable *events = event_table_new();
	struct perf_event_attr attr = { .sample_type =
						NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_CALLCHAIN |
						PERF_SAMPLE_STACK_USER | PERF_SAMPLE_CGROUP };
	struct event *event;
	assert_ok(event_table_add(events, &attr, "stacks", &event));
	assert_ok(event_table_add_counter(events, event, (struct counter){ .id = STACK_EVENT }));
	return events;
}

/* Its content follows from serial. */
static void put_stack_sample(GByteArray *out, uint64_t id, uint32_t serial, size_t room,
			     size_t filled)
{
	size_t start = record_begin(out, PERF_RECORD_SAMPLE, 0);
	const uint64_t fields[] = { id, 0x1000, serial, serial, 1, serial % 5 };
	put_bytes(out, fields, sizeof(fields));
	for (unsigned i = 0; i < serial % 5; i++)
		put_u64(out, STACK_RESERVED);
	put_u64(out, room);
	for (size_t i = 0; i < room; i++)
		put_u8(out, serial + i);
	if (room)
		put_u64(out, filled);
	put_u64(out, serial);
	record_end(out, start, NULL);
}

static void stacks_lose_their_unused_part_and_nothing_else(void **state)
{
	struct perf_event_mmap_page page = { 0 };
	uint8_t data[RING_SIZE];
	g_autoptr(GArray) rings = one_ring(&page, data);
	g_autoptr(EventTable) events = event_with_stacks();
	g_autoptr(Drain) drain = NULL;
	assert_ok(drain_start(rings, 1 << 16, 768 << 10, &drain));
	assert_ok(drain_learn_events(drain, events));

	for (uint32_t filled = 1; filled <= STACK_RESERVED; filled++) {
		g_autoptr(GByteArray) records = g_byte_array_new();
		g_autoptr(GByteArray) expected = g_byte_array_new();
		put_stack_sample(records, STACK_EVENT, filled, STACK_RESERVED, filled);
		put_stack_sample(expected, STACK_EVENT, filled, (filled + 7) & ~7U, filled);
		size_t rest = records->len;
		/* A kernel thread, a stack that could not be read, and an event that is not known.
		 */
		put_stack_sample(records, STACK_EVENT, filled, 0, 0);
		put_stack_sample(records, STACK_EVENT, filled, 64, 0);
		put_stack_sample(records, STACK_EVENT + 1, filled, STACK_RESERVED, filled);
		put_record(records, PERF_RECORD_SWITCH, STACK_EVENT, filled, 0);
		put_bytes(expected, records->data + rest, records->len - rest);

		write_to_ring(&g_array_index(rings, struct ring, 0), records);
		assert_true(span_equal(drain_take(drain).records, span_of_array(expected)));
	}
}

/* With few steps back in time the drain lists all runs, and with many only the first. */
static void the_runs_that_the_drain_lists_merge_in_order(void **state)
{
	const size_t size = 1 << 20;
	struct perf_event_mmap_page page = { 0 };
	g_autofree uint8_t *data = g_malloc(size);
	g_autoptr(GArray) rings = one_ring(&page, data);
	g_array_index(rings, struct ring, 0).size = size;
	g_autoptr(EventTable) events = event_with_stacks();
	g_autoptr(Drain) drain = NULL;
	assert_ok(drain_start(rings, 2 * size, 768 << 10, &drain));
	assert_ok(drain_learn_events(drain, events));
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autoptr(Merge) merge = merge_new();

	for (uint32_t count = 1; count < 20000; count *= 3) {
		g_autoptr(GByteArray) records = g_byte_array_new();
		for (uint32_t i = 1; i <= count; i++)
			put_record(records, i % 3 ? PERF_RECORD_SAMPLE : PERF_RECORD_SWITCH, 7,
				   i + g_rand_int_range(random, 0, 20), i);
		write_to_ring(&g_array_index(rings, struct ring, 0), records);
		struct drain_batch batch = drain_take(drain);
		assert_true(batch.run_count > 0);
		merge_add(merge, &batch);
		uint32_t read = 0;
		struct sample_id last = { 0 };
		for (struct record record; merge_next(merge, UINT64_MAX, &record); read++) {
			struct sample_id sample_id = live_record_sample_id(&record);
			assert_true(sample_id.time > last.time ||
				    (sample_id.time == last.time && sample_id.pid > last.pid));
			last = sample_id;
		}
		assert_int_equal(read, count);
	}
}

static void the_merge_gives_each_record_once_in_order(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autoptr(Merge) merge = merge_new();
	g_autoptr(GByteArray) batch = g_byte_array_new();
	uint32_t written = 0, read = 0;
	struct sample_id last = { 0 };

	for (uint64_t limit = 100; limit <= 20000; limit += 100) {
		g_byte_array_set_size(batch, 0);
		for (int left = limit < 19000 ? g_rand_int_range(random, 0, 200) : 0; left > 0;
		     left--)
			put_record(batch,
				   g_rand_boolean(random) ? PERF_RECORD_SAMPLE : PERF_RECORD_SWITCH,
				   7, limit - 100 + g_rand_int_range(random, 0, 350), ++written);
		merge_add(merge, &(struct drain_batch){ span_of_array(batch) });
		for (struct record record; merge_next(merge, limit, &record); read++) {
			struct sample_id sample_id = live_record_sample_id(&record);
			assert_in_range(sample_id.time, limit - 100, limit - 1);
			assert_true(sample_id.time > last.time ||
				    (sample_id.time == last.time && sample_id.pid > last.pid));
			last = sample_id;
		}
		merge_hold(merge);
	}
	assert_true(merge_is_empty(merge));
	assert_int_equal(read, written);
}

static void mappings_are_read_as_the_kernel_would_report_them(void **state)
{
	struct mmap_record mmap;
	assert_true(
		procfs_parse_mapping("5000-7000 r-xp 00002000 fe:01 42    /a b (deleted)", &mmap));
	assert_int_equal(mmap.start, 0x5000);
	assert_int_equal(mmap.size, 0x2000);
	assert_int_equal(mmap.pgoff, 0x2000);
	assert_int_equal(mmap.major, 0xfe);
	assert_int_equal(mmap.inode, 42);
	assert_string_equal(mmap.path, "/a b (deleted)");

	assert_true(procfs_parse_mapping("5000-7000 rwxp 00000000 00:00 0 ", &mmap));
	assert_string_equal(mmap.path, "//anon");
	assert_false(procfs_parse_mapping("5000-7000 rw-p 00000000 00:00 0    [heap]", &mmap));
	assert_false(procfs_parse_mapping("5000-7000 r-x", &mmap));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(records_that_wrap_come_out_whole),
		cmocka_unit_test(a_reader_that_keeps_up_needs_one_buffer),
		cmocka_unit_test(a_full_queue_drops_samples_first_and_counts_them),
		cmocka_unit_test(stacks_lose_their_unused_part_and_nothing_else),
		cmocka_unit_test(the_runs_that_the_drain_lists_merge_in_order),
		cmocka_unit_test(the_merge_gives_each_record_once_in_order),
		cmocka_unit_test(mappings_are_read_as_the_kernel_would_report_them),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
