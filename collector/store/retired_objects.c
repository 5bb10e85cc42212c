/*
 * Deletes retired objects: those that have left the catalog, and that a query may still be reading.
 * A lone collector deletes each when its last pin goes. In a shared catalog they get the next
 * epoch, and wait until every lease has reached it.
 */
#include "collector/catalog/leases.h"
#include "collector/store/store_private.h"

enum {
	DELETION_BATCH = 256
};

struct error *store_commit_retiring(Store *store, Transaction **held, const GArray *objects)
{
	g_autoptr(Transaction) transaction = g_steal_pointer(held);

	if (store->lease)
		TRY(catalog_retire_objects(transaction, lease_id(store->lease), objects));
	TRY(transaction_commit(transaction));
	g_clear_pointer(&transaction, transaction_free);
	for (unsigned i = 0; !store->lease && i < objects->len; i++)
		pin_table_retire(store->pins, stored_object_at(objects, i)->name,
				 stored_object_at(objects, i)->size);
	return NULL;
}

struct error *retired_get_epoch(Store *store, Transaction *transaction, int64_t *epoch)
{
	if (store->lease)
		return catalog_get_epoch(transaction, epoch);
	*epoch = pin_table_retirements(store->pins);
	return NULL;
}

struct error *retired_in_use(Store *store, int64_t epoch, bool *in_use)
{
	g_autoptr(Transaction) transaction = NULL;

	*in_use = pin_table_holds_retired(store->pins, epoch);
	if (!store->lease)
		return NULL;
	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return catalog_has_lease_before_epoch(transaction, epoch, in_use);
}

static struct error *list_deletable(Store *store, GPtrArray *names)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return catalog_list_deletable_objects(transaction, lease_id(store->lease), DELETION_BATCH,
					      names);
}

static struct error *forget_deleted(Store *store, const GPtrArray *names)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(catalog_forget_retired_objects(transaction, names));
	return transaction_commit(transaction);
}

struct error *retired_delete(Store *store)
{
	while (store->lease && !store->stopping) {
		g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

		TRY(list_deletable(store, names));
		if (names->len == 0)
			break;
		for (unsigned i = 0; i < names->len; i++)
			TRY(objects_delete(store->objects, names->pdata[i]));
		TRY(forget_deleted(store, names));
	}
	return NULL;
}

struct error *store_confirm_damage(Store *store, GHashTable *damaged)
{
	g_autoptr(GList) names = g_hash_table_get_keys(damaged);
	g_autoptr(Transaction) transaction = NULL;

	for (const GList *name = names; name; name = name->next)
		objects_evict(store->objects, name->data);
	if (!names || !store->lease)
		return NULL;
	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	for (const GList *name = names; name; name = name->next) {
		bool listed;

		TRY(catalog_has_object(transaction, name->data, &listed));
		if (!listed)
			return error_new(ERROR_UNAVAILABLE,
					 "%s has been replaced while the query ran; try again",
					 (const char *)name->data);
	}
	return NULL;
}
