#include "collector/export/merge.h"

/* The turn of a stream that has nothing but loss in the selection. */
#define NEVER INT64_MAX

enum {
	ROUND_BYTES = 512 << 10
};

/* An open chunk's next record, or the moment at which a stream's next chunk is due. */
struct turn {
	int64_t time;
	uint64_t serial; /* breaks ties */
	Feed *feed;      /* NULL for a stream */
	unsigned stream;
	unsigned chunk;
};

struct merge {
	Survey *survey;
	Translator *translator;
	GArray *heap; /* struct turn, the earliest first */
	uint64_t last_serial;
	int64_t now;
	size_t feeds_memory;
	size_t charged;
};

static bool turn_precedes(const struct turn *a, const struct turn *b)
{
	return a->time != b->time ? a->time < b->time : a->serial < b->serial;
}

static struct turn *heap_at(const Merge *merge, unsigned index)
{
	return &g_array_index(merge->heap, struct turn, index);
}

static void heap_push(Merge *merge, struct turn turn)
{
	unsigned hole = merge->heap->len;

	turn.serial = ++merge->last_serial;
	g_array_set_size(merge->heap, hole + 1);
	for (; hole > 0 && turn_precedes(&turn, heap_at(merge, (hole - 1) / 2));
	     hole = (hole - 1) / 2)
		*heap_at(merge, hole) = *heap_at(merge, (hole - 1) / 2);
	*heap_at(merge, hole) = turn;
}

/* After the first turn has become later. */
static void heap_sink(Merge *merge)
{
	const struct turn turn = *heap_at(merge, 0);
	unsigned hole = 0;

	for (unsigned child = 1; child < merge->heap->len; child = 2 * hole + 1) {
		if (child + 1 < merge->heap->len &&
		    turn_precedes(heap_at(merge, child + 1), heap_at(merge, child)))
			child++;
		if (!turn_precedes(heap_at(merge, child), &turn))
			break;
		*heap_at(merge, hole) = *heap_at(merge, child);
		hole = child;
	}
	*heap_at(merge, hole) = turn;
}

static void heap_pop(Merge *merge)
{
	g_array_remove_index_fast(merge->heap, 0);
	if (merge->heap->len)
		heap_sink(merge);
}

Merge *merge_new(Survey *survey, const struct translator_options *options)
{
	Merge *merge = g_new0(Merge, 1);

	merge->survey = survey;
	merge->translator = translator_new(survey, options);
	merge->heap = g_array_new(false, false, sizeof(struct turn));
	merge->now = 1; /* perf takes time 0 for "none" */
	for (unsigned i = 0; i < survey->stream_count; i++) {
		const struct surveyed_stream *stream = &survey->streams[i];
		int64_t start =
			stream->earliest->len ? g_array_index(stream->earliest, int64_t, 0) : NEVER;

		replay_rewind(survey->replay, i);
		heap_push(merge, (struct turn){ .time = start, .stream = i });
	}
	return merge;
}

void merge_free(Merge *merge)
{
	if (!merge)
		return;
	for (unsigned i = 0; i < merge->heap->len; i++)
		feed_free(heap_at(merge, i)->feed);
	error_free(survey_charge(merge->survey, &merge->charged, 0));
	g_array_unref(merge->heap);
	translator_free(merge->translator);
	g_free(merge);
}

static struct error *charge(Merge *merge)
{
	return survey_charge(merge->survey, &merge->charged,
			     merge->feeds_memory + pids_memory(merge->translator->pids) +
				     viewer_memory(merge->translator->viewer));
}

static struct error *open_chunk(Merge *merge, GByteArray *out)
{
	struct turn turn = *heap_at(merge, 0);
	const struct surveyed_stream *stream = &merge->survey->streams[turn.stream];
	g_autoptr(Feed) feed = NULL;

	heap_pop(merge);
	TRY(feed_open(merge->survey, turn.stream, &feed));
	if (feed && !feed_is_done(feed)) {
		merge->feeds_memory += feed_memory(feed);
		heap_push(merge, (struct turn){ .time = feed_time(feed), .feed = feed });
		feed = NULL;
	}
	if (++turn.chunk < stream->earliest->len) {
		turn.time = g_array_index(stream->earliest, int64_t, turn.chunk);
		heap_push(merge, turn);
	} else {
		/* This lets go of what the replay has read of the stream. */
		replay_rewind(merge->survey->replay, turn.stream);
	}
	if (turn.chunk == 1)
		translate_dropped(merge->translator, stream, merge->now, out);
	return charge(merge);
}

static struct error *pass_record(Merge *merge, GByteArray *out)
{
	Feed *feed = heap_at(merge, 0)->feed;
	const struct record record = feed_take(feed);

	if (record.type == PERF_RECORD_SAMPLE)
		TRY(translate_sample(merge->translator, feed, &record, merge->now, out));
	else
		TRY(translate_sideband(merge->translator, feed, &record, merge->now, out));

	if (feed_is_done(feed)) {
		merge->feeds_memory -= feed_memory(feed);
		feed_free(feed);
		heap_pop(merge);
	} else {
		heap_at(merge, 0)->time = feed_time(feed);
		heap_sink(merge);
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

	merge->now = MAX(merge->now, merge->survey->selection->from_ns);
	while (merge->heap->len && bytes_so_far(merge, out) - start < ROUND_BYTES) {
		if (heap_at(merge, 0)->time != NEVER)
			merge->now = MAX(merge->now, heap_at(merge, 0)->time);
		if (heap_at(merge, 0)->feed)
			TRY(pass_record(merge, out));
		else
			TRY(open_chunk(merge, out));
	}
	if (bytes_so_far(merge, out) > start)
		record_end(out, record_begin(out, RECORD_FINISHED_ROUND, 0), NULL);
	viewer_trim(merge->translator->viewer);
	return charge(merge);
}

struct error *merge_measure(Survey *survey, const struct translator_options *options, Stash *stash,
			    uint64_t *size, struct summary *summary)
{
	g_autoptr(Merge) merge = merge_new(survey, options);
	g_autoptr(GByteArray) round = g_byte_array_new();
	bool ended = false;

	*size = 0;
	while (!ended) {
		merge->translator->only_measures = stash->overflowed;
		TRY(merge_next(merge, g_byte_array_set_size(round, 0)));
		*size += round->len;
		ended = round->len == 0;
		stash_add(stash, &round);
		TRY(survey_charge(survey, &stash->charged, stash->size));
	}
	*summary = merge->translator->summary;
	*size += summary->unwritten_bytes;
	return NULL;
}
