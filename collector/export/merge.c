#include "collector/export/merge.h"

enum {
	ROUND_BYTES = 512 << 10
};

/* An open chunk's next record, or the moment at which a stream's next chunk is due. */
struct turn {
	int64_t time;
	uint64_t serial; /* breaks ties */
	Source *source;  /* NULL for a stream */
	unsigned stream;
	unsigned chunk;
};

struct merge {
	Plan *plan;
	Translator *translator;
	GArray *heap; /* struct turn, the earliest first */
	uint64_t last_serial;
	int64_t now;
	size_t sources_memory;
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

Merge *merge_new(Plan *plan, const struct translator_options *options)
{
	Merge *merge = g_new0(Merge, 1);

	merge->plan = plan;
	merge->translator = translator_new(plan, options);
	merge->heap = g_array_new(false, false, sizeof(struct turn));
	merge->now = 1; /* perf takes time 0 for "none" */
	for (unsigned i = 0; i < plan->stream_count; i++) {
		const struct planned_stream *stream = &plan->streams[i];
		int64_t start = stream->earliest->len ? g_array_index(stream->earliest, int64_t, 0)
						      : stream->stream->start_ns;

		replay_rewind(plan->replay, i);
		heap_push(merge, (struct turn){ .time = start, .stream = i });
	}
	return merge;
}

void merge_free(Merge *merge)
{
	if (!merge)
		return;
	for (unsigned i = 0; i < merge->heap->len; i++)
		source_free(heap_at(merge, i)->source);
	error_free(plan_charge(merge->plan, &merge->charged, 0));
	g_array_unref(merge->heap);
	translator_free(merge->translator);
	g_free(merge);
}

static struct error *charge(Merge *merge)
{
	return plan_charge(merge->plan, &merge->charged,
			   merge->sources_memory + pids_memory(merge->translator->pids) +
				   viewer_memory(merge->translator->viewer));
}

static struct error *open_chunk(Merge *merge, GByteArray *out)
{
	struct turn turn = *heap_at(merge, 0);
	const struct planned_stream *stream = &merge->plan->streams[turn.stream];
	g_autoptr(Source) source = NULL;

	heap_pop(merge);
	TRY(source_open(merge->plan, turn.stream, &source));
	if (source && !source_is_done(source)) {
		merge->sources_memory += source_memory(source);
		heap_push(merge, (struct turn){ .time = source_time(source), .source = source });
		source = NULL;
	}
	if (++turn.chunk < stream->earliest->len) {
		turn.time = g_array_index(stream->earliest, int64_t, turn.chunk);
		heap_push(merge, turn);
	}
	if (turn.chunk == 1)
		translate_dropped(merge->translator, stream, merge->now, out);
	return charge(merge);
}

static struct error *pass_record(Merge *merge, GByteArray *out)
{
	Source *source = heap_at(merge, 0)->source;
	const struct record record = source_take(source);

	if (record.type == PERF_RECORD_SAMPLE)
		TRY(translate_sample(merge->translator, source, &record, merge->now, out));
	else
		TRY(translate_sideband(merge->translator, source, &record, merge->now, out));

	if (source_is_done(source)) {
		merge->sources_memory -= source_memory(source);
		source_free(source);
		heap_pop(merge);
	} else {
		heap_at(merge, 0)->time = source_time(source);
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

	merge->now = MAX(merge->now, merge->plan->selection->from_ns);
	while (merge->heap->len && bytes_so_far(merge, out) - start < ROUND_BYTES) {
		merge->now = MAX(merge->now, heap_at(merge, 0)->time);
		if (heap_at(merge, 0)->source)
			TRY(pass_record(merge, out));
		else
			TRY(open_chunk(merge, out));
	}
	if (bytes_so_far(merge, out) > start)
		record_end(out, record_begin(out, RECORD_FINISHED_ROUND, 0), NULL);
	viewer_trim(merge->translator->viewer);
	return charge(merge);
}

struct error *merge_measure(Plan *plan, const struct translator_options *options, uint64_t *size,
			    struct summary *summary)
{
	struct translator_options measuring = *options;

	measuring.measure = true;

	g_autoptr(Merge) merge = merge_new(plan, &measuring);
	g_autoptr(GByteArray) round = g_byte_array_new();
	*size = 0;
	do {
		TRY(merge_next(merge, g_byte_array_set_size(round, 0)));
		*size += round->len;
	} while (round->len);
	*summary = merge->translator->summary;
	*size += summary->unwritten_bytes;
	return NULL;
}
