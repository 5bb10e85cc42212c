/*
 * How collectors share out the work on a catalog. It only saves effort: where two do the same work
 * after all, the second commit finds its objects gone.
 */
#include "collector/store/store_private.h"

/* Locks the chore's row until the transaction ends. */
static struct error *start_chore(Transaction *transaction, const char *chore, int64_t now_ns,
				 int64_t interval_ns, int64_t *started)
{
	/* A start in the future means that the clock has been set back. */
	return transaction_get(
		transaction,
		"INSERT INTO chores (name, started) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE"
		" SET started = $2 WHERE ABS($2 - chores.started) >= $3 RETURNING 1",
		SQL_ARGS(SQL_TEXT(chore), SQL_INT(now_ns), SQL_INT(interval_ns)), started);
}

struct error *sharing_take_chore(Store *store, const char *chore, int64_t interval_ns, bool *taken)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t started = 0;

	*taken = true;
	if (!store->lease)
		return NULL;
	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(start_chore(transaction, chore, catalog_now(store->catalog, NULL), interval_ns,
			&started));
	*taken = started;
	return transaction_commit(transaction);
}

struct error *sharing_begin_choice(Store *store, Transaction **transaction)
{
	int64_t now_ns = catalog_now(store->catalog, NULL);
	int64_t started = 0;

	if (!store->lease)
		return transaction_begin(store->catalog, TRANSACTION_READ, transaction);
	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE_ROWS, transaction));
	TRY(start_chore(*transaction, "choice", now_ns, 0, &started));
	return transaction_run(
		*transaction,
		"DELETE FROM claims WHERE lease = $1"
		" OR lease NOT IN (SELECT id FROM leases WHERE renewed >= $2)",
		SQL_ARGS(SQL_INT(lease_id(store->lease)), SQL_INT(now_ns - LEASE_SILENCE_NS)), NULL,
		NULL);
}

struct error *sharing_end_choice(Store *store, Transaction *transaction, const GArray *chosen,
				 int64_t until_ns, bool *others_busy)
{
	int64_t any = 0;

	if (!store->lease)
		return NULL;
	TRY(transaction_queue(transaction,
			      "SELECT 1 FROM claims JOIN objects ON id = object"
			      " WHERE first_arrival <= $1 LIMIT 1",
			      SQL_ARGS(SQL_INT(until_ns)), sql_take_integer, &any));
	for (unsigned i = 0; i < chosen->len; i++)
		TRY(transaction_run(transaction,
				    "INSERT INTO claims (object, lease) VALUES ($1, $2)",
				    SQL_ARGS(SQL_INT(stored_object_at(chosen, i)->id),
					     SQL_INT(lease_id(store->lease))),
				    NULL, NULL));
	TRY(transaction_commit(transaction));
	*others_busy = any;
	return NULL;
}

struct error *sharing_drop_claims(Store *store)
{
	g_autoptr(Transaction) transaction = NULL;

	if (!store->lease)
		return NULL;
	TRY(sharing_begin_choice(store, &transaction));
	return transaction_commit(transaction);
}
