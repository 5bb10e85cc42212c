#include "collector/export/perf_data/merge.h"

#include "shared/heap.h"

/* The time of a stream that has nothing but loss in the selection. */
#define NEVER INT64_MAX

enum {
	ROUND_BYTES = 512 << 10
};

/* An open chunk's next record, or the moment at which a stream's next chunk is due. */
struct merge_input {
	int64_t time;
	ChunkCursor *cursor; /* NULL for a stream */
	unsigned stream;
	unsigned chunk;
};

struct merge {
	Prescan *prescan;
	Translator *translator;
	Heap heap; /* owns its struct merge_input items; equal times keep their order */
	uint64_t last_serial;
	int64_t now;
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

Merge *merge_new(Prescan *prescan, const struct translator_options *options)
{
	Merge *merge = g_new0(Merge, 1);

	merge->prescan = prescan;
	merge->translator = translator_new(prescan, options);
	merge->now = 1; /* perf takes time 0 for "none" */
	for (unsigned i = 0; i < prescan->stream_count; i++) {
		const struct prescan_stream *stream = &prescan->streams[i];
		int64_t start =
			stream->earliest->len ? g_array_index(stream->earliest, int64_t, 0) : NEVER;

		replay_rewind(prescan->replay, i);
		push_input(merge, (struct merge_input){ .time = start, .stream = i });
	}
	return merge;
}

void merge_free(Merge *merge)
{
	if (!merge)
		return;
	for (; merge->heap.count; pop_input(merge))
		chunk_cursor_free(top_input(merge)->cursor);
	error_free(prescan_charge(merge->prescan, &merge->charged, 0));
	heap_clear(&merge->heap);
	translator_free(merge->translator);
	g_free(merge);
}

static struct error *charge(Merge *merge)
{
	return prescan_charge(merge->prescan, &merge->charged,
			      merge->cursors_memory + pid_map_memory(merge->translator->pids) +
				      reader_state_memory(merge->translator->reader));
}

static struct error *open_chunk(Merge *merge, GByteArray *out)
{
	struct merge_input input = *top_input(merge);
	const struct prescan_stream *stream = &merge->prescan->streams[input.stream];
	g_autoptr(ChunkCursor) cursor = NULL;

	pop_input(merge);
	TRY(chunk_cursor_open(merge->prescan, input.stream, &cursor));
	if (cursor && !chunk_cursor_is_done(cursor)) {
		merge->cursors_memory += chunk_cursor_memory(cursor);
		push_input(merge, (struct merge_input){ .time = chunk_cursor_time(cursor),
							.cursor = cursor });
		cursor = NULL;
	}
	if (++input.chunk < stream->earliest->len) {
		input.time = g_array_index(stream->earliest, int64_t, input.chunk);
		push_input(merge, input);
	} else {
		/* This lets go of what the replay has read of the stream. */
		replay_rewind(merge->prescan->replay, input.stream);
	}
	if (input.chunk == 1)
		translate_dropped(merge->translator, stream, merge->now, out);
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

	merge->now = MAX(merge->now, merge->prescan->selection->from_ns);
	while (merge->heap.count && bytes_so_far(merge, out) - start < ROUND_BYTES) {
		if (top_input(merge)->time != NEVER)
			merge->now = MAX(merge->now, top_input(merge)->time);
		if (top_input(merge)->cursor)
			TRY(pass_record(merge, out));
		else
			TRY(open_chunk(merge, out));
	}
	if (bytes_so_far(merge, out) > start)
		record_end(out, record_begin(out, RECORD_FINISHED_ROUND, 0), NULL);
	reader_state_trim(merge->translator->reader);
	return charge(merge);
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
		TRY(prescan_charge(prescan, &cache->charged, cache->size));
	}
	*summary = merge->translator->summary;
	*size += summary->unwritten_bytes;
	return NULL;
}
