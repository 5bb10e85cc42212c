#include "agent/capture/merge.h"

#include "agent/capture/live_record.h"
#include "shared/heap.h"
#include "shared/perf/sample.h"
#include "shared/perf/stale_tail.h"
#include "shared/prefetch.h"

enum {
	LARGE_RECORD = 512,
	SCAN_AHEAD = 2048,
};

/*
 * A run is a sequence of records in time order: mostly, what one pass took from one ring. Its entry
 * in the heap has its next record as the item, that record's time as the key, and its index in
 * run_ends as the tie-break.
 */
struct merge {
	Heap heap;
	GPtrArray *run_ends;
	GByteArray *held, *spare;
};

Merge *merge_new(void)
{
	Merge *merge = g_new0(Merge, 1);
	merge->run_ends = g_ptr_array_new();
	merge->held = g_byte_array_new();
	merge->spare = g_byte_array_new();
	return merge;
}

void merge_free(Merge *merge)
{
	if (!merge)
		return;
	heap_clear(&merge->heap);
	g_ptr_array_unref(merge->run_ends);
	g_byte_array_unref(merge->held);
	g_byte_array_unref(merge->spare);
	g_free(merge);
}

static uint64_t trailer_time_at(const uint8_t *bytes)
{
	struct record record =
		record_without_stale_tail(live_record_at(bytes), NORMAL_TRAILER_SIZE);
	return live_record_sample_id(&record).time;
}

static inline uint64_t time_at(const uint8_t *bytes)
{
	return G_LIKELY(live_record_at(bytes).type == PERF_RECORD_SAMPLE)
		       ? load_u64(bytes + NORMAL_SAMPLE_TIME)
		       : trailer_time_at(bytes);
}

static void add_run(Merge *merge, const uint8_t *start, const uint8_t *end)
{
	if (merge_is_empty(merge))
		g_ptr_array_set_size(merge->run_ends, 0);
	heap_push(&merge->heap,
		  (struct heap_entry){ time_at(start), merge->run_ends->len, (void *)start });
	g_ptr_array_add(merge->run_ends, (void *)end);
}

static void find_runs(Merge *merge, const uint8_t *start, const uint8_t *end)
{
	uint64_t previous = 0;
	for (const uint8_t *at = start; at < end; at += live_record_at(at).bytes.size) {
		/* Only a record's size tells where the next is, so each miss would stall the loop.
		 */
		prefetch(at, SCAN_AHEAD);
		prefetch(at, SCAN_AHEAD + CACHE_LINE);
		uint64_t time = time_at(at);
		if (time < previous) {
			add_run(merge, start, at);
			start = at;
		}
		previous = time;
	}
	add_run(merge, start, end);
}

void merge_add(Merge *merge, const struct drain_batch *batch)
{
	const uint8_t *data = batch->records.data;
	size_t start = 0;
	for (size_t i = 0; i < batch->run_count; start = batch->run_ends[i++])
		add_run(merge, data + start, data + batch->run_ends[i]);
	if (start < batch->records.size)
		find_runs(merge, data + start, data + batch->records.size);
}

/* Prefetches a large record and the start of the next, while the caller works on the one before. */
static void prefetch_record(const uint8_t *bytes)
{
	size_t size = live_record_at(bytes).bytes.size;
	if (size < LARGE_RECORD)
		return;
	prefetch(bytes, size);
	prefetch(bytes, size + CACHE_LINE);
	for (size_t at = CACHE_LINE; at < size; at += CACHE_LINE)
		prefetch(bytes, at);
}

bool merge_next(Merge *merge, uint64_t limit, struct record *record)
{
	if (merge_is_empty(merge))
		return false;
	struct heap_entry run = heap_top(&merge->heap);
	if (run.key >= limit)
		return false;

	*record = live_record_at(run.item);
	uint8_t *next = (uint8_t *)run.item + record->bytes.size;
	if (record_may_have_stale_tail(record)) {
		*record = record_without_stale_tail(*record, NORMAL_TRAILER_SIZE);
		record_restate_size(record);
	}
	if (next < (uint8_t *)merge->run_ends->pdata[run.tie_break]) {
		prefetch_record(next);
		heap_replace_top(&merge->heap,
				 (struct heap_entry){ time_at(next), run.tie_break, next });
	} else {
		heap_pop(&merge->heap);
	}
	return true;
}

void merge_hold(Merge *merge)
{
	GByteArray *held = merge->spare;
	g_byte_array_set_size(held, 0);
	for (struct record record; merge_next(merge, UINT64_MAX, &record);)
		put_span(held, record.bytes);
	merge->spare = merge->held;
	merge->held = held;
	if (held->len)
		add_run(merge, held->data, held->data + held->len);
}

bool merge_is_empty(const Merge *merge)
{
	return merge->heap.count == 0;
}
