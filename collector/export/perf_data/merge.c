#include "collector/export/perf_data/merge.h"

#include "collector/export/perf_data/read_ahead.h"
#include "shared/heap.h"

/* The time of a stream that has nothing but loss in the selection. */
#define NEVER INT64_MAX

enum {
	/* After a smaller chunk, a thread for the next one would cost more than it saves. */
	READ_AHEAD_BYTES = 256 << 10
};

/* The chunks of a stream that are still to be opened, by the prescan's numbers. */
struct due_chunks {
	unsigned stream;
	uint32_t next, past;
	bool carried; /* see struct merge_part */
};

struct merge {
	Prescan *prescan;
	Translator *translator;
	/* Both own their items. Equal times keep their order, across both. */
	Heap due;  /* struct due_chunks, by the start of the next */
	Heap open; /* ChunkCursor, by the time of the next record */
	uint64_t last_serial;
	ReadAhead ahead;
	uint32_t opened_chunks;
	int64_t now;
	bool is_part;
	int64_t from_ns, until_ns; /* of a part */
	size_t cursors_memory;
	size_t charged;
};

static void push_due(Merge *merge, struct due_chunks due)
{
	int64_t time =
		due.next < due.past ? prescan_chunk_at(merge->prescan, due.next)->start_ns : NEVER;

	heap_push(&merge->due, (struct heap_entry){ heap_signed_key(time), ++merge->last_serial,
						    g_memdup2(&due, sizeof(due)) });
}

static struct due_chunks pop_due(Merge *merge)
{
	g_autofree struct due_chunks *due = heap_top(&merge->due).item;

	heap_pop(&merge->due);
	return *due;
}

static void advance_now(Merge *merge, const Heap *heap)
{
	uint64_t key = heap_top(heap).key;

	if (key > heap_signed_key(merge->now) && key != heap_signed_key(NEVER))
		merge->now = (int64_t)(key - heap_signed_key(0));
}

static Merge *merge_new_empty(Prescan *prescan, const struct translator_options *options)
{
	Merge *merge = g_new0(Merge, 1);

	merge->prescan = prescan;
	merge->translator = translator_new(prescan, options);
	merge->now = MAX(1, prescan->selection->from_ns); /* perf takes time 0 for "none" */
	merge->until_ns = NEVER;
	return merge;
}

Merge *merge_new(Prescan *prescan, const struct translator_options *options)
{
	Merge *merge = merge_new_empty(prescan, options);

	for (unsigned i = 0; i < prescan->stream_count; i++) {
		uint32_t first = prescan->streams[i].first_chunk;

		push_due(merge,
			 (struct due_chunks){ i, first, first + prescan->streams[i].chunk_count });
	}
	return merge;
}

Merge *merge_new_part(Prescan *prescan, const struct translator_options *options,
		      const struct merge_part *part)
{
	Merge *merge = merge_new_empty(prescan, options);

	merge->is_part = true;
	merge->from_ns = part->from_ns;
	merge->until_ns = part->until_ns;
	for (unsigned i = 0; i < part->count; i++) {
		const struct prescan_chunk *chunk = prescan_chunk_at(prescan, part->chunks[i]);

		if (i >= part->carried || chunk->end_ns > part->from_ns)
			push_due(merge,
				 (struct due_chunks){ chunk->position.stream, part->chunks[i],
						      part->chunks[i] + 1, i < part->carried });
	}
	return merge;
}

Translator *merge_translator(const Merge *merge)
{
	return merge->translator;
}

void merge_free(Merge *merge)
{
	if (!merge)
		return;
	read_ahead_clear(&merge->ahead);
	while (merge->due.count)
		pop_due(merge);
	for (size_t i = 0; i < merge->open.count; i++)
		chunk_cursor_free(merge->open.entries[i].item);
	budget_release(merge->prescan->budget, (int64_t)merge->charged);
	heap_clear(&merge->due);
	heap_clear(&merge->open);
	translator_free(merge->translator);
	g_free(merge);
}

static struct error *charge(Merge *merge)
{
	const Translator *translator = merge->translator;

	return budget_track(merge->prescan->budget, &merge->charged,
			    merge->cursors_memory + reader_state_memory(translator->reader) +
				    open_waits_memory(translator->open_waits) +
				    (translator->pids ? pid_map_memory(translator->pids) : 0));
}

/* Passes over the records that an earlier part has, but learns their processes and mappings. */
static struct error *skip_until(ChunkCursor *cursor, int64_t time)
{
	while (!chunk_cursor_is_done(cursor) && chunk_cursor_time(cursor) < time) {
		const struct record record = chunk_cursor_take(cursor);

		if (record.type != PERF_RECORD_SAMPLE)
			TRY(chunk_cursor_apply(cursor, &record));
	}
	return NULL;
}

static struct error *open_chunk(Merge *merge, const struct due_chunks *due)
{
	g_autoptr(ChunkCursor) cursor = NULL;

	TRY(read_ahead_take(&merge->ahead, merge->prescan, due->next, &cursor));
	merge->opened_chunks++;
	if (due->carried)
		TRY(skip_until(cursor, merge->from_ns));
	if (cursor->map.fleet_end > merge->until_ns)
		chunk_cursor_end_at(cursor, merge->until_ns);
	if (chunk_cursor_is_done(cursor))
		return NULL;
	merge->cursors_memory += chunk_cursor_memory(cursor);
	heap_push(&merge->open, (struct heap_entry){ heap_signed_key(chunk_cursor_time(cursor)),
						     ++merge->last_serial, cursor });
	cursor = NULL;
	return NULL;
}

static void read_ahead(Merge *merge)
{
	const struct due_chunks *due = merge->due.count ? heap_top(&merge->due).item : NULL;

	if (due && due->next < due->past)
		read_ahead_start(&merge->ahead, merge->prescan, due->next);
}

static struct error *pass_due(Merge *merge, GByteArray *out)
{
	const size_t memory = merge->cursors_memory;

	advance_now(merge, &merge->due);

	struct due_chunks due = pop_due(merge);
	const struct prescan_stream *stream = &merge->prescan->streams[due.stream];
	if (due.next == stream->first_chunk && !due.carried)
		translate_dropped(merge->prescan, stream, merge->now, out);
	if (due.next < due.past)
		TRY(open_chunk(merge, &due));
	if (++due.next < due.past)
		push_due(merge, due);
	if (merge->cursors_memory - memory >= READ_AHEAD_BYTES)
		read_ahead(merge);
	return charge(merge);
}

static struct error *pass_record(Merge *merge, GByteArray *out)
{
	struct heap_entry top = heap_top(&merge->open);
	ChunkCursor *cursor = top.item;
	const struct record record = chunk_cursor_take(cursor);

	advance_now(merge, &merge->open);
	if (record.type == PERF_RECORD_SAMPLE)
		TRY(translate_sample(merge->translator, cursor, &record, merge->now, out));
	else
		TRY(translate_sideband(merge->translator, cursor, &record, merge->now, out));

	if (chunk_cursor_is_done(cursor)) {
		merge->cursors_memory -= chunk_cursor_memory(cursor);
		chunk_cursor_free(cursor);
		heap_pop(&merge->open);
	} else {
		top.key = heap_signed_key(chunk_cursor_time(cursor));
		heap_replace_top(&merge->open, top);
	}
	return NULL;
}

static bool chunk_is_due(const Merge *merge)
{
	return merge->due.count &&
	       (!merge->open.count || heap_precedes(merge->due.entries, merge->open.entries));
}

static uint64_t bytes_so_far(const Merge *merge, const GByteArray *out)
{
	return out->len + merge->translator->summary.unwritten_bytes;
}

struct error *merge_next(Merge *merge, GByteArray *out)
{
	const uint64_t start = bytes_so_far(merge, out);

	while (!merge_is_done(merge) && bytes_so_far(merge, out) - start < ROUND_BYTES)
		TRY(chunk_is_due(merge) ? pass_due(merge, out) : pass_record(merge, out));
	if (bytes_so_far(merge, out) > start && !merge->is_part)
		record_end(out, record_begin(out, RECORD_FINISHED_ROUND, 0), NULL);
	reader_state_trim(merge->translator->reader);
	return charge(merge);
}

bool merge_is_done(const Merge *merge)
{
	return merge->due.count == 0 && merge->open.count == 0;
}

struct error *merge_error_changed(void)
{
	return error_new(ERROR_UNAVAILABLE, "the selection changed during its download; ask again");
}

struct error *merge_measure(Prescan *prescan, const struct translator_options *options,
			    PassCache *cache, uint64_t *size, struct sample_summary *summary)
{
	g_autoptr(Merge) merge = merge_new(prescan, options);
	g_autoptr(GByteArray) round = g_byte_array_new();
	bool ended = false;

	*size = 0;
	while (!ended) {
		merge->translator->only_measures = cache->overflowed;
		TRY(merge_next(merge, g_byte_array_set_size(round, 0)));
		*size += round->len;
		ended = round->len == 0;
		pass_cache_add(cache, &round,
			       (double)merge->opened_chunks / MAX(prescan->chunks->len, 1));
		TRY(budget_track(prescan->budget, &cache->charged, cache->size));
	}
	*summary = merge->translator->summary;
	*size += summary->unwritten_bytes;
	return NULL;
}
