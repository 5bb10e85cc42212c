#include "collector/catalog/leases.h"

#include <inttypes.h>

#include "collector/catalog/sql_private.h"

struct error *catalog_get_epoch(Transaction *transaction, int64_t *epoch)
{
	return transaction_get(transaction, "SELECT epoch FROM removals", SQL_NO_ARGS, epoch);
}

struct error *catalog_renew_lease(Transaction *transaction, int64_t lease, int64_t now_ns,
				  int64_t epoch)
{
	return transaction_run(transaction,
			       "INSERT INTO leases (id, renewed, epoch) VALUES ($1, $2, $3)"
			       " ON CONFLICT (id) DO UPDATE SET renewed = $2, epoch = $3",
			       SQL_ARGS(SQL_INT(lease), SQL_INT(now_ns), SQL_INT(epoch)), NULL,
			       NULL);
}

struct error *catalog_delete_lease(Transaction *transaction, int64_t lease)
{
	return transaction_run(transaction, "DELETE FROM leases WHERE id = $1",
			       SQL_ARGS(SQL_INT(lease)), NULL, NULL);
}

struct error *catalog_expire_leases(Transaction *transaction, int64_t renewed_before_ns)
{
	return transaction_run(transaction, "DELETE FROM leases WHERE renewed < $1",
			       SQL_ARGS(SQL_INT(renewed_before_ns)), NULL, NULL);
}

struct error *catalog_has_live_lease(Transaction *transaction, int64_t renewed_since_ns,
				     bool *found)
{
	return transaction_find(transaction, "SELECT 1 FROM leases WHERE renewed >= $1",
				SQL_ARGS(SQL_INT(renewed_since_ns)), found);
}

struct error *catalog_has_lease_before_epoch(Transaction *transaction, int64_t epoch, bool *found)
{
	return transaction_find(transaction, "SELECT 1 FROM leases WHERE epoch < $1 LIMIT 1",
				SQL_ARGS(SQL_INT(epoch)), found);
}

struct error *catalog_retire_objects(Transaction *transaction, int64_t lease, const GArray *objects)
{
	/* The row stays locked until the commit, so epochs become visible in order. */
	TRY(transaction_run(transaction, "UPDATE removals SET epoch = epoch + 1", SQL_NO_ARGS, NULL,
			    NULL));
	for (unsigned i = 0; i < objects->len; i++)
		TRY(transaction_run(
			transaction,
			"INSERT INTO retired (name, epoch, lease) SELECT $1, epoch, $2 FROM removals",
			SQL_ARGS(SQL_TEXT(stored_object_at(objects, i)->name), SQL_INT(lease)),
			NULL, NULL));
	return NULL;
}

struct error *catalog_list_deletable_objects(Transaction *transaction, int64_t lease,
					     unsigned limit, GPtrArray *names)
{
	return transaction_run(
		transaction,
		"SELECT name FROM retired WHERE epoch <= (SELECT MIN(epoch) FROM leases)"
		" AND (lease = $1 OR lease NOT IN (SELECT id FROM leases))"
		" ORDER BY name LIMIT $2",
		SQL_ARGS(SQL_INT(lease), SQL_INT(limit)), sql_take_text, names);
}

struct error *catalog_forget_retired_objects(Transaction *transaction, const GPtrArray *names)
{
	for (unsigned i = 0; i < names->len; i++)
		TRY(transaction_run(transaction, "DELETE FROM retired WHERE name = $1",
				    SQL_ARGS(SQL_TEXT(names->pdata[i])), NULL, NULL));
	return NULL;
}

struct error *catalog_start_periodic_job(Transaction *transaction, const char *job, int64_t now_ns,
					 int64_t interval_ns, bool *started)
{
	/* A start in the future means that the clock has been set back. */
	return transaction_find(
		transaction,
		"INSERT INTO chores (name, started) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE"
		" SET started = $2 WHERE ABS($2 - chores.started) >= $3 RETURNING 1",
		SQL_ARGS(SQL_TEXT(job), SQL_INT(now_ns), SQL_INT(interval_ns)), started);
}

struct error *catalog_lock_claims(Transaction *transaction, int64_t now_ns,
				  int64_t renewed_since_ns)
{
	bool started;

	/* Updating this row locks it, so that collectors choose their objects in turn. */
	TRY(catalog_start_periodic_job(transaction, "choice", now_ns, 0, &started));
	return transaction_run(
		transaction,
		"DELETE FROM claims WHERE lease NOT IN (SELECT id FROM leases WHERE renewed >= $1)",
		SQL_ARGS(SQL_INT(renewed_since_ns)), NULL, NULL);
}

/* As PostgreSQL writes an array. The ids are stride bytes apart. */
static char *array_literal(const int64_t *first, unsigned count, size_t stride)
{
	GString *text = g_string_new("{");

	for (unsigned i = 0; i < count; i++)
		g_string_append_printf(text, i ? ",%" PRId64 : "%" PRId64,
				       first[i * (stride / sizeof(int64_t))]);
	return g_string_free(g_string_append_c(text, '}'), false);
}

static char *ids_of(const GArray *objects)
{
	return array_literal(objects->len ? &stored_object_at(objects, 0)->id : NULL, objects->len,
			     sizeof(struct stored_object));
}

#define ID_ARRAY "CAST(CAST($1 AS TEXT) AS BIGINT[])"

struct error *catalog_release_claims(Transaction *transaction, int64_t lease, const GArray *ids)
{
	if (ids->len == 0)
		return NULL;

	g_autofree char *list =
		array_literal(&g_array_index(ids, int64_t, 0), ids->len, sizeof(int64_t));
	return transaction_run(transaction,
			       "DELETE FROM claims WHERE object = ANY(" ID_ARRAY ") AND lease = $2",
			       SQL_ARGS(SQL_TEXT(list), SQL_INT(lease)), NULL, NULL);
}

struct error *catalog_has_claim_on(Transaction *transaction, const GArray *objects, bool *found)
{
	g_autofree char *list = ids_of(objects);

	return transaction_find(transaction,
				"SELECT 1 FROM claims WHERE object = ANY(" ID_ARRAY ") LIMIT 1",
				SQL_ARGS(SQL_TEXT(list)), found);
}

struct error *catalog_has_claim_until(Transaction *transaction, int64_t until_ns, bool *found)
{
	return transaction_find(transaction,
				"SELECT 1 FROM claims JOIN objects ON id = object"
				" WHERE first_arrival <= $1 LIMIT 1",
				SQL_ARGS(SQL_INT(until_ns)), found);
}

struct error *catalog_claim_objects(Transaction *transaction, int64_t lease, const GArray *objects)
{
	if (objects->len == 0)
		return NULL;

	g_autofree char *list = ids_of(objects);
	return transaction_run(transaction,
			       "INSERT INTO claims (object, lease) SELECT unnest(" ID_ARRAY "), $2",
			       SQL_ARGS(SQL_TEXT(list), SQL_INT(lease)), NULL, NULL);
}
