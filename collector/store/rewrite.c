/*
 * Writes one segment from packs or from segments. The new object is durable before the one commit
 * that swaps it in, so a crash at any point leaves the old answers, and a stray file at worst.
 */
#include "collector/segment/decoder.h"
#include "collector/segment/segment_writer.h"
#include "collector/store/store_private.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/perf/events.h"

typedef struct rewrite {
	Store *store;
	GArray *sources;
	GArray *old_runs, *new_runs;
	GPtrArray *renumberings; /* for each source that is a segment */
	const struct stored_object *reading;

	struct dictionary *dictionary;
	Decoder *decoder;
	struct segment_reader reader;
	struct block *old_block;
	Reservation room;
	int fd;
	SegmentWriter *writer;
} Rewrite;

static void rewrite_clear(struct rewrite *job)
{
	segment_writer_free(job->writer);
	fd_close(job->fd);
	reservation_clear(&job->room);
	block_free(job->old_block);
	segment_reader_clear(&job->reader);
	decoder_free(job->decoder);
	dictionary_free(job->dictionary);
	g_ptr_array_unref(job->renumberings);
	g_array_unref(job->old_runs);
	g_array_unref(job->new_runs);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rewrite, rewrite_clear)

static struct stored_object *source_at(const struct rewrite *job, unsigned index)
{
	return stored_object_at(job->sources, index);
}

static struct error *mark(Store *store, const char *sql, const struct stored_object *object)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t marked = 0;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(transaction_get(transaction, sql, SQL_ARGS(SQL_INT(object->id), SQL_TEXT(object->name)),
			    &marked));
	if (!marked)
		return error_new(ERROR_CONFLICT, "%s has been removed meanwhile", object->name);
	return transaction_commit(transaction);
}

/* Keeps as many sources as the new dictionary has room for. */
static struct error *absorb_dictionaries(struct rewrite *job)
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
		g_ptr_array_add(job->renumberings, dictionary_absorb(job->dictionary, old));
	}
	job->reading = NULL;
	return NULL;
}

static int compare_runs(const void *first, const void *second)
{
	const struct stored_run *a = first;
	const struct stored_run *b = second;

	/* The texts are interned: equal ones have one address. */
	if (a->kind != b->kind)
		return strcmp(a->kind, b->kind);
	if (a->stream != b->stream)
		return a->stream < b->stream ? -1 : 1;
	return (a->first_sequence > b->first_sequence) - (a->first_sequence < b->first_sequence);
}

static struct error *list_runs(struct rewrite *job)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(job->store->catalog, TRANSACTION_READ, &transaction));
	for (unsigned i = 0; i < job->sources->len; i++)
		TRY(inventory_runs(transaction, source_at(job, i)->id, i, job->old_runs));
	g_array_sort(job->old_runs, compare_runs);
	return NULL;
}

/* LZ4 shrinks a deep recursion to little, so the size of packs says nothing of their stacks. */
static struct error *check_dictionary(const struct rewrite *job)
{
	uint64_t limit = DICTIONARY_MEMORY_MAX;

	if (job->sources->len > 1)
		limit = MIN(limit, job->store->options.memory / 4);
	if (dictionary_memory(job->dictionary) > limit)
		return error_new(ERROR_LIMIT, "it has more stacks than a segment holds");
	return NULL;
}

static struct error *copy_chunk(struct rewrite *job, const struct stored_run *run)
{
	GByteArray *file = job->reader.section;

	TRY(pack_read_chunk(job->store->objects, job->reading->name, run->position, run->size,
			    first_digest(span_of_array(run->digests)), file));
	TRY(decoder_add(job->decoder, span_of_array(file), run->start_ns, run->end_ns,
			segment_writer_block(job->writer)));
	TRY(check_dictionary(job));
	return segment_writer_added(job->writer);
}

static struct error *copy_blocks(struct rewrite *job, const struct stored_run *run)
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
				       &g_array_index(index->blocks, struct block_place, i),
				       BLOCK_WHOLE, &bounds, job->old_block));
		block_append(segment_writer_block(job->writer), job->old_block, renumbering);
		TRY(segment_writer_added(job->writer));
	}
	return NULL;
}

static bool continues(const struct stored_run *run, const struct stored_run *next)
{
	return next->stream == run->stream && next->first_sequence == run->last_sequence + 1;
}

/* Writes one new run from the old ones at *next and after. */
static struct error *write_run(struct rewrite *job, unsigned *next)
{
	const struct stored_run *old = &g_array_index(job->old_runs, struct stored_run, *next);
	struct stored_run started = *old;

	if (*next > 0 && old[-1].kind != old->kind)
		segment_writer_end_bundle(job->writer);
	started.kind = NULL;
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

static uint64_t source_bytes(const struct rewrite *job)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < job->sources->len; i++)
		bytes += source_at(job, i)->size;
	return bytes;
}

static struct error *reserve_output(void *job, uint64_t size)
{
	return reservation_grow(&((struct rewrite *)job)->room, size, 0);
}

/* Packs shrink by an unknown factor, so their segment reserves as it grows. A merge does it ahead.
 */
static struct error *begin_reserving(struct rewrite *job)
{
	if (source_at(job, 0)->level == LEVEL_PACK) {
		job->room.replaced_bytes = source_bytes(job);
		return NULL;
	}

	g_autoptr(Error) err = reservation_try_grow(&job->room, source_bytes(job));
	return err ? error_new(ERROR_CONFLICT, "the room for a merge has been taken") : NULL;
}

static struct error *write_segment(struct rewrite *job, struct stored_object *segment)
{
	bool gives_way = source_at(job, 0)->level != LEVEL_PACK &&
			 source_bytes(job) > compaction_batch_bytes(job->store);

	TRY(begin_reserving(job));
	TRY(file_create_scratch(job->store->options.directory, &job->fd));
	job->writer = segment_writer_new(job->fd, job->dictionary);
	segment_writer_on_growth(job->writer, reserve_output, job);
	for (unsigned next = 0; next < job->old_runs->len;) {
		if (job->store->stopping)
			return error_new(ERROR_CONFLICT, "the collector is stopping");
		if (gives_way && job->store->hurried)
			return error_new(ERROR_CONFLICT, "ingest waits for compaction");
		TRY(write_run(job, &next));
	}
	job->reading = NULL; /* what fails from here on is not the fault of a source */
	TRY(segment_writer_finish(job->writer, &segment->size, &segment->samples));
	TRY(objects_move_file(job->store->objects, segment->name, job->fd));
	/* The commit may need its room. */
	fd_close(job->fd);
	job->fd = -1;
	return NULL;
}

static struct error *add_module_uses(Transaction *transaction, const struct dictionary *dictionary,
				     int64_t object)
{
	for (uint32_t i = 0; i < interner_count(&dictionary->modules); i++) {
		const struct module_id *id = &dictionary_module(dictionary, i)->id;
		char hex[MODULE_HEX_SIZE];

		if (id->kind != MODULE_UNIDENTIFIED)
			TRY(transaction_run(
				transaction,
				"INSERT INTO module_uses (module, object) VALUES ($1, $2) "
				"ON CONFLICT DO NOTHING",
				SQL_ARGS(SQL_TEXT(module_id_hex(id, hex)), SQL_INT(object)), NULL,
				NULL));
	}
	return NULL;
}

static struct error *swap_in(struct rewrite *job, struct stored_object *segment, bool *committing)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(job->store->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	for (unsigned i = 0; i < job->sources->len; i++) {
		segment->first_arrival =
			MIN(segment->first_arrival, source_at(job, i)->first_arrival);
		segment->last_arrival = MAX(segment->last_arrival, source_at(job, i)->last_arrival);
		TRY(inventory_remove(transaction, source_at(job, i)));
	}
	TRY(inventory_add(transaction, segment, job->new_runs));
	TRY(add_module_uses(transaction, job->dictionary, segment->id));
	TRY(transaction_wait(transaction));
	*committing = true;
	reservation_cover_sources(&job->room, source_bytes(job));
	return retired_commit(job->store, &transaction, job->sources);
}

static struct error *replace_sources(struct rewrite *job, uint64_t *chunks)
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
			return mark(
				job->store,
				"UPDATE objects SET level = 2 WHERE id = $1 AND name = $2 RETURNING 1",
				source_at(job, 0));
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
static struct error *try_rewrite(Store *store, GArray *sources, uint64_t *chunks,
				 const struct stored_object **damaged)
{
	g_auto(Rewrite) job = {
		.store = store,
		.sources = sources,
		.old_runs = stored_runs_new(),
		.new_runs = stored_runs_new(),
		.renumberings = g_ptr_array_new_with_free_func((GDestroyNotify)renumbering_free),
		.dictionary = dictionary_new(),
		.reader = segment_reader_new(),
		.old_block = block_new(),
		.room = { store, ROOM_SEGMENT },
		.fd = -1,
	};

	job.decoder = decoder_new(job.dictionary);

	struct error *err = replace_sources(&job, chunks);
	bool unreadable = err && (err->code == ERROR_DAMAGED || err->code == ERROR_INVALID ||
				  (err->code == ERROR_LIMIT && sources->len == 1));
	*damaged = unreadable ? job.reading : NULL;
	return err;
}

static bool forget_copies(Store *store, const GArray *sources)
{
	bool forgotten = false;
	for (unsigned i = 0; i < sources->len; i++)
		forgotten |=
			objects_forget_copy(store->objects, stored_object_at(sources, i)->name);
	return forgotten;
}

/* On a disk that something else has filled, each small segment makes room for a larger one. */
static bool fewer_may_do(const struct error *err, const GArray *sources)
{
	bool packs = stored_object_at(sources, 0)->level == LEVEL_PACK;

	return sources->len > 1 &&
	       (err->code == ERROR_LIMIT || (packs && err->code == ERROR_NO_SPACE));
}

struct error *rewrite_objects(Store *store, GArray *sources, uint64_t *chunks)
{
	const struct stored_object *damaged;
	g_autoptr(Error) err = try_rewrite(store, sources, chunks, &damaged);
	while (err && fewer_may_do(err, sources)) {
		error_free(err);
		err = try_rewrite(store, g_array_set_size(sources, sources->len / 2), chunks,
				  &damaged);
	}
	/* The mark is for good and for every collector, so a cached copy is no proof. */
	if (damaged && forget_copies(store, sources)) {
		error_free(err);
		err = try_rewrite(store, sources, chunks, &damaged);
	}
	if (!damaged)
		return g_steal_pointer(&err);

	/* A source that retention has just removed reads as damaged too, and this finds it gone. */
	TRY(mark(store, "UPDATE objects SET damaged = 1 WHERE id = $1 AND name = $2 RETURNING 1",
		 damaged));
	log_warning("%s is damaged and stays as it is: %s", damaged->name, err->message);
	return NULL;
}
