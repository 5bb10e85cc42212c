#include "collector/catalog/imports.h"

#include "collector/catalog/rollups.h"
#include "collector/catalog/sql_private.h"

enum {
	/* Whole imports replace their beginnings, so a recording has only a few at a time. */
	IMPORTS_OF_RECORDING_MAX = 64,
};

static struct error *write_fingerprint(Transaction *transaction, const char *sql, int64_t stream,
				       const Fingerprint *fingerprint)
{
	g_autoptr(json_t) object = fingerprint_to_json(fingerprint, true);
	g_autofree char *text = json_dumps(object, JSON_COMPACT);

	return transaction_run(
		transaction, sql,
		SQL_ARGS(SQL_INT(stream), SQL_TEXT(fingerprint->recording), SQL_TEXT(text)), NULL,
		NULL);
}

struct error *catalog_add_fingerprint(Transaction *transaction, int64_t stream,
				      const Fingerprint *fingerprint)
{
	return write_fingerprint(transaction,
				 "INSERT INTO import_fingerprints (stream, recording, fingerprint)"
				 " VALUES ($1, $2, $3)",
				 stream, fingerprint);
}

struct error *catalog_update_fingerprint(Transaction *transaction, int64_t stream,
					 const Fingerprint *fingerprint)
{
	return write_fingerprint(transaction,
				 "UPDATE import_fingerprints SET fingerprint = $3"
				 " WHERE stream = $1 AND recording = $2",
				 stream, fingerprint);
}

static struct error *take_fingerprint(void *fingerprint, const struct sql_value *row)
{
	g_autoptr(json_t) object = json_loads(row[0].text, 0, NULL);

	return error_wrap(fingerprint_from_json(object, fingerprint), "a stored fingerprint");
}

struct error *catalog_find_fingerprint(Transaction *transaction, int64_t stream,
				       Fingerprint **fingerprint)
{
	return transaction_run(transaction,
			       "SELECT fingerprint FROM import_fingerprints WHERE stream = $1",
			       SQL_ARGS(SQL_INT(stream)), take_fingerprint, fingerprint);
}

static void stored_import_clear(void *data)
{
	struct stored_import *import = data;

	g_free(import->name);
	fingerprint_free(import->fingerprint);
}

GArray *stored_imports_new(void)
{
	GArray *imports = g_array_new(false, false, sizeof(struct stored_import));

	g_array_set_clear_func(imports, stored_import_clear);
	return imports;
}

static struct error *take_import(void *imports, const struct sql_value *row)
{
	Fingerprint *fingerprint = NULL;

	TRY(take_fingerprint(&fingerprint, row));

	struct stored_import import = { row[1].integer, g_strdup(row[2].text), row[3].integer != 0,
					row[4].integer != 0, fingerprint };
	g_array_append_val(imports, import);
	return NULL;
}

struct error *catalog_list_imports_of(Transaction *transaction, const char *host,
				      const char *recording, GArray *imports)
{
	return transaction_run(
		transaction,
		"SELECT fingerprint, id, name, CASE WHEN chunks > last_sequence THEN 1 ELSE 0 END,"
		" pending FROM import_fingerprints JOIN streams ON id = stream WHERE recording = $2"
		" AND host + 0 = (SELECT id FROM hosts WHERE name = $1) ORDER BY id DESC LIMIT $3",
		SQL_ARGS(SQL_TEXT(host), SQL_TEXT(recording), SQL_INT(IMPORTS_OF_RECORDING_MAX)),
		take_import, imports);
}

struct error *catalog_set_pending(Transaction *transaction, int64_t stream, bool pending)
{
	TRY(transaction_run(transaction,
			    "UPDATE objects SET revision = revision + 1"
			    " WHERE id IN (SELECT object FROM runs WHERE stream = $1)",
			    SQL_ARGS(SQL_INT(stream)), NULL, NULL));
	TRY(pending ? catalog_set_stream_apart(transaction, stream)
		    : catalog_bring_stream_back(transaction, stream));
	return transaction_run(transaction, "UPDATE streams SET pending = $2 WHERE id = $1",
			       SQL_ARGS(SQL_INT(stream), SQL_INT(pending)), NULL, NULL);
}
