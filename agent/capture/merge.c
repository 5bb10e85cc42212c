#include "agent/capture/merge.h"

#include "agent/capture/live_record.h"
#include "agent/prefetch.h"
#include "shared/perf/surplus.h"

enum {
	LARGE_RECORD = 512
};

/* Consecutive records whose times do not fall: mostly, one visit to one ring. */
struct run {
	uint64_t time; /* of the record at next */
	uint64_t order;
	const uint8_t *next, *end;
};

struct merge {
	GArray *heap; /* struct run, the earliest first */
	uint64_t runs_added;
	GByteArray *held, *spare;
};

Merge *merge_new(void)
{
	Merge *merge = g_new0(Merge, 1);
	merge->heap = g_array_new(false, false, sizeof(struct run));
	merge->held = g_byte_array_new();
	merge->spare = g_byte_array_new();
	return merge;
}

void merge_free(Merge *merge)
{
	if (!merge)
		return;
	g_array_unref(merge->heap);
	g_byte_array_unref(merge->held);
	g_byte_array_unref(merge->spare);
	g_free(merge);
}

static uint64_t time_at(const uint8_t *bytes)
{
	struct record record = record_without_surplus(live_record_at(bytes), NORMAL_TRAILER_SIZE);
	return live_record_origin(&record).time;
}

static bool precedes(const struct run *a, const struct run *b)
{
	return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static void add_run(Merge *merge, const uint8_t *start, const uint8_t *end)
{
	struct run run = { time_at(start), merge->runs_added++, start, end };
	unsigned at = merge->heap->len;
	g_array_set_size(merge->heap, at + 1);
	struct run *heap = &g_array_index(merge->heap, struct run, 0);
	for (; at > 0 && precedes(&run, &heap[(at - 1) / 2]); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = run;
}

static void replace_first_run(Merge *merge, struct run run)
{
	struct run *heap = &g_array_index(merge->heap, struct run, 0);
	unsigned count = merge->heap->len, at = 0;
	for (unsigned child = 1; child < count; at = child, child = 2 * at + 1) {
		child += child + 1 < count && precedes(&heap[child + 1], &heap[child]);
		if (!precedes(&heap[child], &run))
			break;
		heap[at] = heap[child];
	}
	heap[at] = run;
}

static void find_runs(Merge *merge, const uint8_t *start, const uint8_t *end)
{
	uint64_t previous = 0;
	for (const uint8_t *at = start; at < end; at += live_record_at(at).bytes.size) {
		uint64_t time = time_at(at);
		if (time < previous) {
			add_run(merge, start, at);
			start = at;
		}
		previous = time;
	}
	add_run(merge, start, end);
}

void merge_add(Merge *merge, const struct batch *batch)
{
	const uint8_t *data = batch->records.data;
	size_t start = 0;
	for (size_t i = 0; i < batch->run_count; start = batch->run_ends[i++])
		add_run(merge, data + start, data + batch->run_ends[i]);
	if (start < batch->records.size)
		find_runs(merge, data + start, data + batch->records.size);
}

/* Fetches it, and the start of the next, while the caller works on the one before. */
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
	struct run run = g_array_index(merge->heap, struct run, 0);
	if (run.time >= limit)
		return false;

	*record = live_record_at(run.next);
	run.next += record->bytes.size;
	if (record_may_have_surplus(record)) {
		*record = record_without_surplus(*record, NORMAL_TRAILER_SIZE);
		record_restate_size(record);
	}
	if (run.next < run.end) {
		run.time = time_at(run.next);
		prefetch_record(run.next);
	} else {
		run = g_array_index(merge->heap, struct run, merge->heap->len - 1);
		g_array_set_size(merge->heap, merge->heap->len - 1);
	}
	replace_first_run(merge, run);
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
	return merge->heap->len == 0;
}
