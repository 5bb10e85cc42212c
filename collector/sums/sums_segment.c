#include "collector/sums/sums_segment.h"

#include "collector/catalog/days.h"
#include "collector/rollups/apart_runs.h"
#include "collector/rollups/frame_folder.h"
#include "collector/store/stored_object.h"
#include "collector/sums/pieces.h"
#include "shared/perf/events.h"
#include "shared/perf/record.h"

enum {
	/* A run's row has a digest of each. It is two days of chunks of 10 s. */
	JOINED_CHUNKS_MAX = 1 << 14,
	SOURCES_SHARE_OF_MEMORY = 6,
};

struct source {
	ObjectFile *file;
	struct dictionary *dictionary;
	struct block_bounds bounds;
	DictionaryCopier *copier;
	IdleClassifier *idle_classifier; /* or NULL */
};

typedef struct summing {
	struct sums_request *request;
	Symbols *symbols;
	Budget *budget; /* of the idle classifiers */
	FrameFolder *folder;
	GArray *sources;  /* struct source */
	GArray *old_runs; /* by stream and sequence */
	SegmentWriter *writer;
	Pieces *pieces;

	struct segment_reader reader;
	struct run_index *index, *piece_index;
	struct block *block;
	GArray *rows;
} Summing;

static void source_clear(void *data)
{
	struct source *source = data;

	idle_classifier_free(source->idle_classifier);
	dictionary_copier_free(source->copier);
	dictionary_free(source->dictionary);
	object_file_close(source->file);
}

static void summing_clear(struct summing *work)
{
	pieces_free(work->pieces);
	segment_writer_free(work->writer);
	g_array_unref(work->sources);
	g_array_unref(work->old_runs);
	frame_folder_free(work->folder);
	budget_free(work->budget);
	segment_reader_clear(&work->reader);
	run_index_free(work->index);
	run_index_free(work->piece_index);
	block_free(work->block);
	g_array_unref(work->rows);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Summing, summing_clear)

static struct error *open_source(struct summing *work, const struct stored_object *object,
				 struct source *source)
{
	work->request->reading = object;
	TRY(stored_object_open(work->request->objects, object->name, &source->file));
	work->reader.file = source->file;
	TRY(segment_read_dictionary(&work->reader, &source->dictionary));
	work->request->reading = NULL;
	source->bounds = block_bounds_of(source->dictionary, EVENTS_MAX);
	TRY(frame_folder_open(work->folder, source->dictionary, &source->copier));
	return idle_classifier_new(work->symbols, source->dictionary, work->budget,
				   &source->idle_classifier);
}

/* Keeps as many sources as memory has room for, and at least one. */
static struct error *open_sources(struct summing *work)
{
	struct sums_request *request = work->request;
	uint64_t memory_max = MIN(request->memory / SOURCES_SHARE_OF_MEMORY, DICTIONARY_MEMORY_MAX);
	uint64_t memory = 0;

	for (unsigned i = 0; i < request->sources->len; i++) {
		struct source *source =
			&g_array_index(g_array_set_size(work->sources, i + 1), struct source, i);

		TRY(open_source(work, stored_object_at(request->sources, i), source));
		memory += dictionary_memory(source->dictionary) +
			  dictionary_copier_memory(source->copier);
		if (i > 0 && memory > memory_max) {
			g_array_set_size(work->sources, i);
			g_array_set_size(request->sources, i);
		}
	}
	return request->sources->len < request->least_sources
		       ? error_new(ERROR_LIMIT, "the dictionaries are too large to merge")
		       : NULL;
}

static int compare_runs(const void *first, const void *second)
{
	const struct stored_run *a = first;
	const struct stored_run *b = second;

	if (a->stream != b->stream)
		return a->stream < b->stream ? -1 : 1;
	return (a->first_sequence > b->first_sequence) - (a->first_sequence < b->first_sequence);
}

static struct error *list_runs(struct summing *work)
{
	const struct sums_request *request = work->request;
	g_autoptr(Transaction) transaction = NULL;

	for (unsigned i = 0; i < request->sources->len; i++) {
		if (stored_object_at(request->sources, i)->level != LEVEL_SUMS)
			TRY(apart_runs_mark(request->catalog,
					    stored_object_at(request->sources, i)));
	}
	TRY(transaction_begin(request->catalog, TRANSACTION_READ, &transaction));
	for (unsigned i = 0; i < request->sources->len; i++)
		TRY(catalog_list_runs(transaction, stored_object_at(request->sources, i)->id, i,
				      work->old_runs));
	g_array_sort(work->old_runs, compare_runs);
	return NULL;
}

/* Resolving an overlap reads these. The other records leave their headers, to keep their places. */
static struct error *copy_task_records(struct cursor records, GByteArray *out)
{
	for (struct record record; cursor_left(&records);) {
		TRY(record_next(&records, &record));
		if (record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT ||
		    record.type == PERF_RECORD_COMM) {
			put_span(out, record.bytes);
			continue;
		}

		struct perf_event_header header = { record.type, record.misc, sizeof(header) };
		put_bytes(out, &header, sizeof(header));
	}
	return NULL;
}

/* Drops what only downloads need: heads, mappings, addresses and the other fields of samples. */
static struct error *strip_block(struct block *block)
{
	g_autoptr(GByteArray) old = g_steal_pointer(&block->records);
	struct cursor records = cursor_over(span_of_array(old));

	block->records = g_byte_array_new();
	for (unsigned i = 0; i < block->chunks->len; i++) {
		struct block_chunk *chunk = &g_array_index(block->chunks, struct block_chunk, i);

		put_span(block->records, cursor_span(&records, (uint64_t)chunk->envelope_size +
								       chunk->preamble_size));
		cursor_span(&records, chunk->head_size);

		uint32_t start = block->records->len;
		TRY(copy_task_records(cursor_over(cursor_span(&records, chunk->sidebands_size)),
				      block->records));
		cursor_span(&records, chunk->foreign_size);
		chunk->sidebands_size = block->records->len - start;
		chunk->head_size = chunk->foreign_size = 0;
		chunk->unmapped_size = chunk->extras_size = 0;
	}
	g_array_set_size(block->module_loads, 0);
	g_byte_array_set_size(block->unmapped, 0);
	g_byte_array_set_size(block->extras, 0);
	return records.overrun ? segment_malformed("a block's records") : NULL;
}

static struct error *keep_block(struct summing *work, DictionaryCopier *copier)
{
	const struct block *block = work->block;

	TRY(strip_block(work->block));
	for (uint32_t i = 0; i < interner_count(&block->tasks); i++) {
		const struct task *task = interner_at(&block->tasks, struct task, i);

		dictionary_copy_string(copier, task->comm);
		dictionary_copy_string(copier, task->cgroup);
	}
	for (uint32_t i = 0; i < block->samples->len; i++)
		dictionary_copy_stack(copier, block_samples(block)[i].stack);
	block_append(segment_writer_block(work->writer), block,
		     &(struct renumbering){ .strings = copier->strings, .stacks = copier->stacks });
	return segment_writer_added(work->writer);
}

static struct error *add_extent(struct summing *work, const struct source *source,
				const struct block_extent *extent, bool keeps_samples)
{
	if (extent_is_piece(extent)) {
		TRY(segment_read_index(&work->reader, extent->position, extent->columns_size,
				       &source->bounds, work->piece_index));
		TRY(segment_read_rows(&work->reader, work->piece_index, &source->bounds,
				      work->rows));
		return pieces_add_piece(work->pieces, source->copier, extent, work->piece_index,
					work->rows);
	}
	if (keeps_samples) {
		TRY(segment_read_block(&work->reader, extent, BLOCK_WHOLE, &source->bounds,
				       work->block));
		return keep_block(work, source->copier);
	}

	g_autoptr(BlockExtras) extras = block_extras_new();
	struct sample_extras *of_samples = NULL;
	TRY(hour_parts_read_block(&work->reader, extent, &source->bounds, work->block, extras,
				  &of_samples));
	return pieces_add_block(work->pieces, source->copier, source->idle_classifier, work->block,
				of_samples);
}

static struct error *add_run(struct summing *work, const struct stored_run *run)
{
	const struct source *source = &g_array_index(work->sources, struct source, run->source);

	work->request->reading = stored_object_at(work->request->sources, run->source);
	work->reader.file = source->file;
	TRY(segment_read_index(&work->reader, run->position, run->size, &source->bounds,
			       work->index));
	for (unsigned i = 0; i < work->index->blocks->len; i++) {
		if (*work->request->stopping)
			return error_new(ERROR_CONFLICT, "the collector is stopping");
		TRY(add_extent(work, source,
			       &g_array_index(work->index->blocks, struct block_extent, i),
			       run->apart == APART_BY_OVERLAP));
	}
	return NULL;
}

/* As in any segment, a run's chunks start on one day. Those that keep their samples stay apart. */
static bool can_join(const struct stored_run *run, const struct stored_run *next)
{
	return next->stream == run->stream && next->first_sequence == run->last_sequence + 1 &&
	       next->apart == run->apart && run->apart != APART_BY_OVERLAP &&
	       day_of(next->start_ns) == day_of(run->start_ns) &&
	       next->last_sequence - run->first_sequence < JOINED_CHUNKS_MAX;
}

/* Writes one new run from the old ones at *next and after. */
static struct error *write_run(struct summing *work, unsigned *next)
{
	GArray *runs = work->request->runs;
	const struct stored_run *old = &g_array_index(work->old_runs, struct stored_run, *next);

	g_array_append_vals(runs, old, 1);

	struct stored_run *run = &g_array_index(runs, struct stored_run, runs->len - 1);
	run->labels_and_events = NULL;
	run->digests = g_byte_array_new();
	do {
		TRY(add_run(work, old));
		stored_run_extend(run, old++);
	} while (++*next < work->old_runs->len && can_join(run, old));
	work->request->reading = NULL;
	TRY(pieces_finish(work->pieces));
	return segment_writer_end_run(work->writer, &run->position, &run->size);
}

static struct error *write_sums(void *symbols, struct sums_request *request)
{
	struct memory_pool pool = { .size = DICTIONARY_MEMORY_MAX };
	g_auto(Summing) work = {
		.request = request,
		.symbols = symbols,
		.budget = budget_new(&pool),
		.folder = frame_folder_new(symbols, request->dictionary),
		.sources = g_array_new(false, true, sizeof(struct source)),
		.old_runs = stored_runs_new(),
		.writer = segment_writer_new_for_sums(request->fd, request->dictionary),
		.reader = segment_reader_new(),
		.index = run_index_new(),
		.piece_index = run_index_new(),
		.block = block_new(),
		.rows = g_array_new(false, false, sizeof(struct stack_sum)),
	};

	g_array_set_clear_func(work.sources, source_clear);
	work.pieces = pieces_new(work.writer);
	segment_writer_on_growth(work.writer, request->on_growth, request->growth_context);
	TRY(open_sources(&work));
	TRY(list_runs(&work));
	for (unsigned next = 0; next < work.old_runs->len;)
		TRY(write_run(&work, &next));
	return segment_writer_finish(work.writer, &request->size, &request->samples);
}

struct sums_maker sums_maker_with(Symbols *symbols)
{
	return (struct sums_maker){ write_sums, symbols };
}
