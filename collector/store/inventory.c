#include "collector/store/inventory.h"

#include <inttypes.h>

#include "collector/segment/segment.h"
#include "shared/chunk/chunk.h"

const char *const inventory_folders[] = { "packs", "segments", "symbols", NULL };

struct error *inventory_list_stored(Objects *objects, object_visitor *visit, void *context)
{
	for (const char *const *folder = inventory_folders; *folder; folder++)
		TRY(objects_list(objects, *folder, visit, context));
	return NULL;
}

static struct error *refuse_condemned(void *context, const struct sql_value *row)
{
	return error_new(ERROR_UNAVAILABLE, "%s took so long to commit that it has been swept away",
			 row[0].text);
}

struct error *inventory_admit(Transaction *transaction, const char *name)
{
	return transaction_queue(transaction,
				 "SELECT name FROM strays WHERE name = $1 AND condemned = 1",
				 SQL_ARGS(SQL_TEXT(name)), refuse_condemned, NULL);
}

static void stored_object_clear(void *data)
{
	struct stored_object *object = data;

	g_free(object->name);
}

static void stored_run_clear(void *data)
{
	struct stored_run *run = data;

	g_byte_array_unref(run->digests);
	g_clear_pointer(&run->kind, g_ref_string_release);
}

GArray *stored_objects_new(void)
{
	GArray *objects = g_array_new(false, false, sizeof(struct stored_object));

	g_array_set_clear_func(objects, stored_object_clear);
	return objects;
}

GArray *stored_runs_new(void)
{
	GArray *runs = g_array_new(false, false, sizeof(struct stored_run));

	g_array_set_clear_func(runs, stored_run_clear);
	return runs;
}

static struct error *take_object(void *objects, const struct sql_value *row)
{
	struct stored_object object = {
		.id = row[0].integer,
		.name = g_strdup(row[1].text),
		.level = row[2].integer,
		.size = row[3].integer,
		.samples = row[4].integer,
		.first_arrival = row[5].integer,
		.last_arrival = row[6].integer,
	};

	g_array_append_val(objects, object);
	return NULL;
}

struct error *inventory_objects(Transaction *transaction, const char *sql,
				struct sql_arguments arguments, GArray *objects)
{
	return transaction_run(transaction, sql, arguments, take_object, objects);
}

static struct error *take_run(void *runs, const struct sql_value *row)
{
	struct stored_run run = {
		.stream = row[0].integer,
		.first_sequence = row[1].integer,
		.last_sequence = row[2].integer,
		.position = row[3].integer,
		.size = row[4].integer,
		.start_ns = row[5].integer,
		.end_ns = row[6].integer,
		.digests = g_byte_array_new(),
		.kind = g_ref_string_new_intern(row[8].text),
	};

	put_span(run.digests, row[7].blob);
	g_array_append_val(runs, run);
	return NULL;
}

struct error *inventory_runs(Transaction *transaction, int64_t object, unsigned source,
			     GArray *runs)
{
	unsigned first = runs->len;

	TRY(transaction_run(transaction,
			    "SELECT stream, first_sequence, runs.last_sequence, position, size, "
			    "start_ns, end_ns, digests, labels || events FROM runs "
			    "JOIN streams ON streams.id = stream WHERE object = $1",
			    SQL_ARGS(SQL_INT(object)), take_run, runs));
	for (unsigned i = first; i < runs->len; i++)
		g_array_index(runs, struct stored_run, i).source = source;
	return NULL;
}

struct error *inventory_add(Transaction *transaction, struct stored_object *object,
			    const GArray *runs)
{
	TRY(inventory_admit(transaction, object->name));
	TRY(transaction_get(
		transaction,
		"INSERT INTO objects (name, level, size, samples, first_arrival, last_arrival) "
		"VALUES ($1, $2, $3, $4, $5, $6) RETURNING id",
		SQL_ARGS(SQL_TEXT(object->name), SQL_INT(object->level), SQL_INT(object->size),
			 SQL_INT(object->samples), SQL_INT(object->first_arrival),
			 SQL_INT(object->last_arrival)),
		&object->id));
	for (unsigned i = 0; i < runs->len; i++) {
		const struct stored_run *run = &g_array_index(runs, struct stored_run, i);

		TRY(transaction_run(
			transaction,
			"INSERT INTO runs (stream, first_sequence, last_sequence, object, "
			"position, size, start_ns, end_ns, digests) "
			"VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
			SQL_ARGS(SQL_INT(run->stream), SQL_INT(run->first_sequence),
				 SQL_INT(run->last_sequence), SQL_INT(object->id),
				 SQL_INT(run->position), SQL_INT(run->size), SQL_INT(run->start_ns),
				 SQL_INT(run->end_ns), SQL_BLOB(span_of_array(run->digests))),
			NULL, NULL));
	}
	return NULL;
}

struct error *inventory_remove(Transaction *transaction, const struct stored_object *object)
{
	int64_t removed = 0;

	/* An id can be used again; a name cannot. */
	TRY(transaction_get(transaction,
			    "DELETE FROM objects WHERE id = $1 AND name = $2 RETURNING 1",
			    SQL_ARGS(SQL_INT(object->id), SQL_TEXT(object->name)), &removed));
	if (!removed)
		return error_new(ERROR_CONFLICT, "%s has been removed meanwhile", object->name);
	TRY(transaction_run(transaction, "DELETE FROM runs WHERE object = $1",
			    SQL_ARGS(SQL_INT(object->id)), NULL, NULL));
	return transaction_run(transaction, "DELETE FROM module_uses WHERE object = $1",
			       SQL_ARGS(SQL_INT(object->id)), NULL, NULL);
}

struct error *stored_object_open(Objects *objects, const char *name, ObjectFile **file)
{
	struct error *err = objects_open_file(objects, name, file);

	if (!err || err->code != ERROR_NOT_FOUND)
		return err;
	error_free(err);
	return error_new(ERROR_DAMAGED, "its file is missing");
}

struct error *pack_read_chunk(Objects *objects, const char *name, uint64_t position, uint64_t size,
			      uint64_t digest, GByteArray *out)
{
	g_autoptr(ObjectFile) file = NULL;

	TRY(stored_object_open(objects, name, &file));
	TRY(stored_bytes_read(file, position, size, out));
	if (chunk_digest(span_of_array(out)) != digest)
		return error_new(ERROR_DAMAGED, "the chunk at byte %" PRIu64 " fails its checksum",
				 position);
	return NULL;
}

uint64_t first_digest(struct span digests)
{
	struct cursor list = cursor_over(digests);

	return cursor_u64(&list);
}
