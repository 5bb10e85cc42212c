/*
 * Objects that leave the catalog. A collector on its own deletes each with its last pin. In a
 * shared catalog they get the next epoch, and wait there until every lease has reached it.
 */
#include "collector/store/store_private.h"

enum {
	DELETION_BATCH = 256
};

static struct error *note_retired(Store *store, Transaction *transaction, const GArray *objects)
{
	/* The row stays locked until the commit, so epochs become visible in order. */
	TRY(transaction_run(transaction, "UPDATE removals SET epoch = epoch + 1", SQL_NO_ARGS, NULL,
			    NULL));
	for (unsigned i = 0; i < objects->len; i++)
		TRY(transaction_run(
			transaction,
			"INSERT INTO retired (name, epoch, lease) SELECT $1, epoch, $2 FROM removals",
			SQL_ARGS(SQL_TEXT(stored_object_at(objects, i)->name),
				 SQL_INT(lease_id(store->lease))),
			NULL, NULL));
	return NULL;
}

struct error *retired_commit(Store *store, Transaction **held, const GArray *objects)
{
	g_autoptr(Transaction) transaction = g_steal_pointer(held);

	if (store->lease)
		TRY(note_retired(store, transaction, objects));
	TRY(transaction_commit(transaction));
	g_clear_pointer(&transaction, transaction_free);
	for (unsigned i = 0; !store->lease && i < objects->len; i++)
		pin_board_retire(store->pins, stored_object_at(objects, i)->name,
				 stored_object_at(objects, i)->size);
	return NULL;
}

struct error *retired_mark(Store *store, Transaction *transaction, int64_t *mark)
{
	if (store->lease)
		return transaction_get(transaction, "SELECT epoch FROM removals", SQL_NO_ARGS,
				       mark);
	*mark = pin_board_retirements(store->pins);
	return NULL;
}

struct error *retired_in_use(Store *store, int64_t mark, int64_t *in_use)
{
	g_autoptr(Transaction) transaction = NULL;

	*in_use = pin_board_holds_retired(store->pins, mark);
	if (!store->lease)
		return NULL;
	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return transaction_get(transaction, "SELECT 1 FROM leases WHERE epoch < $1 LIMIT 1",
			       SQL_ARGS(SQL_INT(mark)), in_use);
}

/* Its own, and those of leases that have ended. */
static struct error *list_unread(Store *store, GPtrArray *names)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return transaction_run(
		transaction,
		"SELECT name FROM retired WHERE epoch <= (SELECT MIN(epoch) FROM leases)"
		" AND (lease = $1 OR lease NOT IN (SELECT id FROM leases))"
		" ORDER BY name LIMIT $2",
		SQL_ARGS(SQL_INT(lease_id(store->lease)), SQL_INT(DELETION_BATCH)), sql_take_text,
		names);
}

static struct error *forget(Store *store, const GPtrArray *names)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	for (unsigned i = 0; i < names->len; i++)
		TRY(transaction_run(transaction, "DELETE FROM retired WHERE name = $1",
				    SQL_ARGS(SQL_TEXT(names->pdata[i])), NULL, NULL));
	return transaction_commit(transaction);
}

struct error *retired_delete(Store *store)
{
	while (store->lease && !store->stopping) {
		g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

		TRY(list_unread(store, names));
		if (names->len == 0)
			break;
		for (unsigned i = 0; i < names->len; i++)
			TRY(objects_delete(store->objects, names->pdata[i]));
		TRY(forget(store, names));
	}
	return NULL;
}

struct error *store_confirm_damage(Store *store, GHashTable *damaged)
{
	g_autoptr(GList) names = g_hash_table_get_keys(damaged);
	g_autoptr(Transaction) transaction = NULL;

	for (const GList *name = names; name; name = name->next)
		objects_forget_copy(store->objects, name->data);
	if (!names || !store->lease)
		return NULL;
	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	for (const GList *name = names; name; name = name->next) {
		int64_t listed = 0;

		TRY(transaction_get(transaction, "SELECT 1 FROM objects WHERE name = $1",
				    SQL_ARGS(SQL_TEXT(name->data)), &listed));
		if (!listed)
			return error_new(ERROR_UNAVAILABLE,
					 "%s has been replaced while the query ran; try again",
					 (const char *)name->data);
	}
	return NULL;
}
