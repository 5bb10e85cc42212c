/*
 * Runs one compaction: writes a segment from packs or from segments. The segment is durable before
 * the one commit that swaps it in, so a crash at any point leaves the old answers, and an orphan at
 * worst.
 */
#include "collector/catalog/rollups.h"
#include "collector/segment/decoder.h"
#include "collector/segment/segment_writer.h"
#include "collector/store/store_private.h"
#include "collector/store/stored_object.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/perf/events.h"

typedef struct compaction_job {
	Store *store;
	GArray *sources;
	GArray *old_runs, *new_runs;
	GPtrArray *renumberings; /* for each source that is a segment */
	const struct stored_object *reading;

	struct dictionary *dictionary;
	Decoder *decoder;
	struct segment_reader reader;
	struct block *old_block;
	Reservation reservation;
	int fd;
	SegmentWriter *writer;
} CompactionJob;

static void compaction_job_clear(struct compaction_job *job)
{
	segment_writer_free(job->writer);
	fd_close(job->fd);
	reservation_clear(&job->reservation);
	block_free(job->old_block);
	segment_reader_clear(&job->reader);
	decoder_free(job->decoder);
	dictionary_free(job->dictionary);
	g_ptr_array_unref(job->renumberings);
	g_array_unref(job->old_runs);
	g_array_unref(job->new_runs);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CompactionJob, compaction_job_clear)

static struct stored_object *source_at(const struct compaction_job *job, unsigned index)
{
	return stored_object_at(job->sources, index);
}

static struct error *mark_object(Store *store, const struct stored_object *object,
				 enum object_mark mark)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_mark_object(transaction, object, mark));
	return transaction_commit(transaction);
}

/* Keeps as many sources as the new dictionary has room for. */
static struct error *absorb_dictionaries(struct compaction_job *job)
{
	for (unsigned i = 0; i < job->sources->len; i++) {
		g_autoptr(Dictionary) old = NULL;
		g_autoptr(ObjectFile) file = NULL;

		if (i > 0 && dictionary_memory(job->dictionary) > job->store->options.memory / 6) {
			g_array_set_size(job->sources, i);
			break;
		}
		job->reading = source_at(job, i);
		TRY(stored_object_open(job->store->objects, job->reading->name, &file));
		job->reader.file = file;
		TRY(segment_read_dictionary(&job->reader, &old));
		if (i > 0 && dictionary_memory(job->dictionary) + dictionary_memory(old) >
				     DICTIONARY_MEMORY_MAX) {
			g_array_set_size(job->sources, i);
			break;
		}
		g_ptr_array_add(job->renumberings, dictionary_merge(job->dictionary, old));
	}
	job->reading = NULL;
	return NULL;
}

static int compare_runs(const void *first, const void *second)
{
	const struct stored_run *a = first;
	const struct stored_run *b = second;

	/* The texts are interned: equal ones have one address. */
	if (a->labels_and_events != b->labels_and_events)
		return strcmp(a->labels_and_events, b->labels_and_events);
	if (a->stream != b->stream)
		return a->stream < b->stream ? -1 : 1;
	return (a->first_sequence > b->first_sequence) - (a->first_sequence < b->first_sequence);
}

static struct error *list_runs(struct compaction_job *job)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(job->store->catalog, TRANSACTION_READ, &transaction));
	for (unsigned i = 0; i < job->sources->len; i++)
		TRY(catalog_list_runs(transaction, source_at(job, i)->id, i, job->old_runs));
	g_array_sort(job->old_runs, compare_runs);
	return NULL;
}

/* LZ4 shrinks a deep recursion to little, so the size of packs says nothing of their stacks. */
static struct error *check_dictionary(const struct compaction_job *job)
{
	uint64_t limit = DICTIONARY_MEMORY_MAX;

	if (job->sources->len > 1)
		limit = MIN(limit, job->store->options.memory / 4);
	if (dictionary_memory(job->dictionary) > limit)
		return error_new(ERROR_LIMIT, "it has more stacks than a segment holds");
	return NULL;
}

static struct error *copy_chunk(struct compaction_job *job, const struct stored_run *run)
{
	GByteArray *file = job->reader.section;

	TRY(stored_object_read_chunk(job->store->objects, job->reading->name, run->position,
				     run->size, run_first_digest(span_of_array(run->digests)),
				     file));
	TRY(decoder_add(job->decoder, span_of_array(file), run->start_ns, run->end_ns,
			segment_writer_block(job->writer)));
	TRY(check_dictionary(job));
	return segment_writer_added(job->writer);
}

static struct error *copy_blocks(struct compaction_job *job, const struct stored_run *run)
{
	const struct renumbering *renumbering = g_ptr_array_index(job->renumberings, run->source);
	struct block_bounds bounds = { EVENTS_MAX, renumbering->string_count,
				       renumbering->module_count, renumbering->stack_count };
	g_autoptr(RunIndex) index = run_index_new();
	g_autoptr(ObjectFile) file = NULL;

	TRY(stored_object_open(job->store->objects, job->reading->name, &file));
	job->reader.file = file;
	TRY(segment_read_index(&job->reader, run->position, run->size, &bounds, index));
	for (unsigned i = 0; i < index->blocks->len; i++) {
		TRY(segment_read_block(&job->reader,
				       &g_array_index(index->blocks, struct block_extent, i),
				       BLOCK_WHOLE, &bounds, job->old_block));
		block_append(segment_writer_block(job->writer), job->old_block, renumbering);
		TRY(segment_writer_added(job->writer));
	}
	return NULL;
}

/* A run's chunks start on one day, so that it touches at most two. */
static bool continues(const struct stored_run *run, const struct stored_run *next)
{
	return next->stream == run->stream && next->first_sequence == run->last_sequence + 1 &&
	       next->apart == run->apart && day_of(next->start_ns) == day_of(run->start_ns);
}

/* Writes one new run from the old ones at *next and after. */
static struct error *write_run(struct compaction_job *job, unsigned *next)
{
	const struct stored_run *old = &g_array_index(job->old_runs, struct stored_run, *next);
	struct stored_run started = *old;

	if (*next > 0 && old[-1].labels_and_events != old->labels_and_events)
		segment_writer_end_fleet_rollup(job->writer);
	started.labels_and_events = NULL;
	started.digests = g_byte_array_new();
	g_array_append_val(job->new_runs, started);

	struct stored_run *run =
		&g_array_index(job->new_runs, struct stored_run, job->new_runs->len - 1);
	do {
		job->reading = source_at(job, old->source);
		TRY(job->reading->level == LEVEL_PACK ? copy_chunk(job, old)
						      : copy_blocks(job, old));
		run->last_sequence = old->last_sequence;
		run->start_ns = MIN(run->start_ns, old->start_ns);
		run->end_ns = MAX(run->end_ns, old->end_ns);
		put_span(run->digests, span_of_array(old->digests));
		old++;
	} while (++*next < job->old_runs->len && continues(run, old) &&
		 !segment_writer_run_is_full(job->writer));
	return segment_writer_end_run(job->writer, &run->position, &run->size);
}

static uint64_t source_bytes(const struct compaction_job *job)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < job->sources->len; i++)
		bytes += source_at(job, i)->size;
	return bytes;
}

static struct error *reserve_output(void *job, uint64_t size)
{
	return reservation_grow(&((struct compaction_job *)job)->reservation, size, 0);
}

/*
 * A merge reserves its space ahead. Packs shrink by an unknown factor, so their segment reserves
 * as it grows.
 */
static struct error *begin_reserving(struct compaction_job *job)
{
	if (source_at(job, 0)->level == LEVEL_PACK) {
		job->reservation.replaced_bytes = source_bytes(job);
		return NULL;
	}

	g_autoptr(Error) err = reservation_try_grow(&job->reservation, source_bytes(job));
	return err ? error_new(ERROR_CONFLICT, "the room for a merge has been taken") : NULL;
}

static struct error *write_segment(struct compaction_job *job, struct stored_object *segment)
{
	bool yields = source_at(job, 0)->level != LEVEL_PACK &&
		      source_bytes(job) > compaction_batch_bytes(job->store);

	TRY(begin_reserving(job));
	TRY(file_create_scratch(job->store->options.directory, &job->fd));
	job->writer = segment_writer_new(job->fd, job->dictionary);
	segment_writer_on_growth(job->writer, reserve_output, job);
	for (unsigned next = 0; next < job->old_runs->len;) {
		if (job->store->stopping)
			return error_new(ERROR_CONFLICT, "the collector is stopping");
		if (yields && job->store->urgent)
			return error_new(ERROR_CONFLICT, "ingest waits for compaction");
		TRY(write_run(job, &next));
	}
	job->reading = NULL; /* what fails from here on is not the fault of a source */
	TRY(segment_writer_finish(job->writer, &segment->size, &segment->samples));
	TRY(objects_move_file(job->store->objects, segment->name, job->fd));
	/* The commit may need the scratch file's space. */
	fd_close(job->fd);
	job->fd = -1;
	return NULL;
}

static struct error *swap_in(struct compaction_job *job, struct stored_object *segment,
			     bool *committing)
{
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(GArray) days = segment_days_new();

	TRY(transaction_begin(job->store->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(catalog_list_days_of_sources(transaction, job->sources, days));
	for (unsigned i = 0; i < job->sources->len; i++) {
		segment->first_arrival =
			MIN(segment->first_arrival, source_at(job, i)->first_arrival);
		segment->last_arrival = MAX(segment->last_arrival, source_at(job, i)->last_arrival);
		TRY(catalog_delete_object(transaction, source_at(job, i)));
	}
	TRY(catalog_add_object(transaction, segment));
	for (unsigned i = 0; i < job->new_runs->len; i++)
		TRY(catalog_add_run(transaction, segment->id,
				    &g_array_index(job->new_runs, struct stored_run, i)));
	TRY(catalog_add_segment_days(transaction, segment->id, days));
	TRY(stored_object_add_module_uses(transaction, job->dictionary, segment->id));
	TRY(transaction_wait(transaction));
	*committing = true;
	reservation_cover_sources(&job->reservation, source_bytes(job));
	return store_commit_retiring(job->store, &transaction, job->sources);
}

static struct error *replace_sources(struct compaction_job *job, uint64_t *chunks)
{
	bool from_packs = source_at(job, 0)->level == LEVEL_PACK;
	g_autofree char *name = objects_new_name("segments");
	struct stored_object segment = { .name = name,
					 .level = LEVEL_SEGMENT,
					 .first_arrival = INT64_MAX,
					 .last_arrival = INT64_MIN };
	bool committing = false;

	if (!from_packs) {
		TRY(absorb_dictionaries(job));
		if (job->sources->len == 1)
			return mark_object(job->store, source_at(job, 0), OBJECT_FULL);
	}
	TRY(list_runs(job));

	struct error *err = write_segment(job, &segment) ?: swap_in(job, &segment, &committing);
	/* A commit that failed may be on disk all the same, so its object is left to the sweep. */
	if (err && (!committing || commit_did_not_fit(err)))
		log_as_warning(objects_delete(job->store->objects, name));
	TRY(err);

	if (from_packs)
		*chunks += job->old_runs->len;
	return NULL;
}

/* Sets damaged if the error is the fault of that source. */
static struct error *try_job(Store *store, GArray *sources, uint64_t *chunks,
			     const struct stored_object **damaged)
{
	g_auto(CompactionJob) job = {
		.store = store,
		.sources = sources,
		.old_runs = stored_runs_new(),
		.new_runs = stored_runs_new(),
		.renumberings = g_ptr_array_new_with_free_func((GDestroyNotify)renumbering_free),
		.dictionary = dictionary_new(),
		.reader = segment_reader_new(),
		.old_block = block_new(),
		.reservation = { store, SPACE_SEGMENT },
		.fd = -1,
	};

	job.decoder = decoder_new(job.dictionary);

	struct error *err = replace_sources(&job, chunks);
	bool unreadable = err && (err->code == ERROR_DAMAGED || err->code == ERROR_INVALID ||
				  (err->code == ERROR_LIMIT && sources->len == 1));
	*damaged = unreadable ? job.reading : NULL;
	return err;
}

static bool evict_sources(Store *store, const GArray *sources)
{
	bool forgotten = false;
	for (unsigned i = 0; i < sources->len; i++)
		forgotten |= objects_evict(store->objects, stored_object_at(sources, i)->name);
	return forgotten;
}

/* On a disk that something else has filled, each small segment makes room for a larger one. */
static bool fewer_sources_may_fit(const struct error *err, const GArray *sources)
{
	bool packs = stored_object_at(sources, 0)->level == LEVEL_PACK;

	return sources->len > 1 &&
	       (err->code == ERROR_LIMIT || (packs && err->code == ERROR_NO_SPACE));
}

struct error *compaction_job_run(Store *store, GArray *sources, uint64_t *chunks)
{
	const struct stored_object *damaged;
	g_autoptr(Error) err = try_job(store, sources, chunks, &damaged);
	while (err && fewer_sources_may_fit(err, sources)) {
		error_free(err);
		err = try_job(store, g_array_set_size(sources, sources->len / 2), chunks, &damaged);
	}
	/* The mark is permanent and holds for every collector, so a cached copy is no proof. */
	if (damaged && evict_sources(store, sources)) {
		error_free(err);
		err = try_job(store, sources, chunks, &damaged);
	}
	if (!damaged)
		return g_steal_pointer(&err);

	/* A source that retention has just removed reads as damaged too, and this finds it gone. */
	TRY(mark_object(store, damaged, OBJECT_DAMAGED));
	log_warning("%s is damaged and stays as it is: %s", damaged->name, err->message);
	return NULL;
}
