#include "collector/catalog/leases.h"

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

struct error *catalog_release_claims(Transaction *transaction, int64_t lease, int64_t now_ns,
				     int64_t renewed_since_ns)
{
	bool started;

	/* Updating this row locks it, so that collectors choose their objects in turn. */
	TRY(catalog_start_periodic_job(transaction, "choice", now_ns, 0, &started));
	return transaction_run(transaction,
			       "DELETE FROM claims WHERE lease = $1"
			       " OR lease NOT IN (SELECT id FROM leases WHERE renewed >= $2)",
			       SQL_ARGS(SQL_INT(lease), SQL_INT(renewed_since_ns)), NULL, NULL);
}

struct error *catalog_claim_objects(Transaction *transaction, int64_t lease, const GArray *objects,
				    int64_t until_ns, bool *others_busy)
{
	TRY(transaction_queue(transaction,
			      "SELECT 1 FROM claims JOIN objects ON id = object"
			      " WHERE first_arrival <= $1 LIMIT 1",
			      SQL_ARGS(SQL_INT(until_ns)), sql_set_found, others_busy));
	for (unsigned i = 0; i < objects->len; i++)
		TRY(transaction_run(
			transaction, "INSERT INTO claims (object, lease) VALUES ($1, $2)",
			SQL_ARGS(SQL_INT(stored_object_at(objects, i)->id), SQL_INT(lease)), NULL,
			NULL));
	return NULL;
}
