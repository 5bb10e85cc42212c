#include "collector/export/perf_data/merge.h"

#include "shared/heap.h"

/* The time of a stream that has nothing but loss in the selection. */
#define NEVER INT64_MAX

/* An open chunk's next record, or the moment at which a stream's next chunk is due. */
struct merge_input {
	int64_t time;
	ChunkCursor *cursor; /* NULL for a stream */
	unsigned stream;
	uint32_t chunk, past_chunk; /* those to open, by the prescan's numbers */
	bool carried;               /* see struct merge_part */
};

struct merge {
	Prescan *prescan;
	Translator *translator;
	Heap heap; /* owns its struct merge_input items; equal times keep their order */
	uint64_t last_serial;
	int64_t now;
	bool is_part;
	int64_t from_ns, until_ns; /* of a part */
	size_t cursors_memory;
	size_t charged;
};

static struct merge_input *top_input(const Merge *merge)
{
	return heap_top(&merge->heap).item;
}

static void push_input(Merge *merge, struct merge_input input)
{
	heap_push(&merge->heap,
		  (struct heap_entry){ heap_signed_key(input.time), ++merge->last_serial,
				       g_memdup2(&input, sizeof(input)) });
}

static void pop_input(Merge *merge)
{
	g_free(top_input(merge));
	heap_pop(&merge->heap);
}

static void postpone_top_input(Merge *merge, int64_t time)
{
	struct heap_entry top = heap_top(&merge->heap);

	top_input(merge)->time = time;
	top.key = heap_signed_key(time);
	heap_replace_top(&merge->heap, top);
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
		uint32_t count = prescan->streams[i].chunk_count;

		push_input(merge, (struct merge_input){
					  .time = count ? prescan_chunk_at(prescan, first)->start_ns
							: NEVER,
					  .stream = i,
					  .chunk = first,
					  .past_chunk = first + count });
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
			push_input(merge, (struct merge_input){ .time = chunk->start_ns,
								.stream = chunk->position.stream,
								.chunk = part->chunks[i],
								.past_chunk = part->chunks[i] + 1,
								.carried = i < part->carried });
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
	for (; merge->heap.count; pop_input(merge))
		chunk_cursor_free(top_input(merge)->cursor);
	budget_release(merge->prescan->budget, (int64_t)merge->charged);
	heap_clear(&merge->heap);
	translator_free(merge->translator);
	g_free(merge);
}

static struct error *charge(Merge *merge)
{
	const Translator *translator = merge->translator;

	return budget_track(merge->prescan->budget, &merge->charged,
			    merge->cursors_memory + reader_state_memory(translator->reader) +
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

static struct error *open_chunk(Merge *merge, const struct merge_input *input)
{
	g_autoptr(ChunkCursor) cursor = NULL;

	TRY(chunk_cursor_open(merge->prescan, input->chunk, &cursor));
	if (input->carried)
		TRY(skip_until(cursor, merge->from_ns));
	if (cursor->map.fleet_end > merge->until_ns)
		chunk_cursor_end_at(cursor, merge->until_ns);
	if (chunk_cursor_is_done(cursor))
		return NULL;
	merge->cursors_memory += chunk_cursor_memory(cursor);
	push_input(merge,
		   (struct merge_input){ .time = chunk_cursor_time(cursor), .cursor = cursor });
	cursor = NULL;
	return NULL;
}

static struct error *pass_stream(Merge *merge, GByteArray *out)
{
	struct merge_input input = *top_input(merge);
	const struct prescan_stream *stream = &merge->prescan->streams[input.stream];

	pop_input(merge);
	if (input.chunk == stream->first_chunk && !input.carried)
		translate_dropped(merge->prescan, stream, merge->now, out);
	if (input.chunk < input.past_chunk)
		TRY(open_chunk(merge, &input));
	if (++input.chunk < input.past_chunk) {
		input.time = prescan_chunk_at(merge->prescan, input.chunk)->start_ns;
		push_input(merge, input);
	}
	return charge(merge);
}

static struct error *pass_record(Merge *merge, GByteArray *out)
{
	ChunkCursor *cursor = top_input(merge)->cursor;
	const struct record record = chunk_cursor_take(cursor);

	if (record.type == PERF_RECORD_SAMPLE)
		TRY(translate_sample(merge->translator, cursor, &record, merge->now, out));
	else
		TRY(translate_sideband(merge->translator, cursor, &record, merge->now, out));

	if (chunk_cursor_is_done(cursor)) {
		merge->cursors_memory -= chunk_cursor_memory(cursor);
		chunk_cursor_free(cursor);
		pop_input(merge);
	} else {
		postpone_top_input(merge, chunk_cursor_time(cursor));
	}
	return NULL;
}

static uint64_t bytes_so_far(const Merge *merge, const GByteArray *out)
{
	return out->len + merge->translator->summary.unwritten_bytes;
}

struct error *merge_next(Merge *merge, GByteArray *out)
{
	const uint64_t start = bytes_so_far(merge, out);

	while (merge->heap.count && bytes_so_far(merge, out) - start < ROUND_BYTES) {
		if (top_input(merge)->time != NEVER)
			merge->now = MAX(merge->now, top_input(merge)->time);
		if (top_input(merge)->cursor)
			TRY(pass_record(merge, out));
		else
			TRY(pass_stream(merge, out));
	}
	if (bytes_so_far(merge, out) > start && !merge->is_part)
		record_end(out, record_begin(out, RECORD_FINISHED_ROUND, 0), NULL);
	reader_state_trim(merge->translator->reader);
	return charge(merge);
}

bool merge_is_done(const Merge *merge)
{
	return merge->heap.count == 0;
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
		pass_cache_add(cache, &round);
		TRY(budget_track(prescan->budget, &cache->charged, cache->size));
	}
	*summary = merge->translator->summary;
	*size += summary->unwritten_bytes;
	return NULL;
}
