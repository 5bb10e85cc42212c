#include "collector/store/claims.h"

#include "collector/catalog/leases.h"
#include "collector/store/store_private.h"

struct claim_table {
	Catalog *catalog;
	Lease *lease;
	GMutex mutex;        /* held for a whole turn; guards the rest */
	GHashTable *by_name; /* the struct stored_object in each claim */
	GArray *ended;       /* the ids (int64_t) whose rows the shared catalog still has */
};

struct claim {
	ClaimTable *table;
	GArray *objects;
};

ClaimTable *claim_table_new(Catalog *catalog, Lease *lease)
{
	ClaimTable *table = g_new0(ClaimTable, 1);

	table->catalog = catalog;
	table->lease = lease;
	g_mutex_init(&table->mutex);
	table->by_name = g_hash_table_new(g_str_hash, g_str_equal);
	table->ended = g_array_new(false, false, sizeof(int64_t));
	return table;
}

void claim_table_free(ClaimTable *table)
{
	if (!table)
		return;
	g_mutex_clear(&table->mutex);
	g_hash_table_unref(table->by_name);
	g_array_unref(table->ended);
	g_free(table);
}

struct error *claim_turn_begin(ClaimTable *table, ClaimTurn *turn)
{
	g_mutex_lock(&table->mutex);
	turn->table = table;
	if (!table->lease)
		return transaction_begin(table->catalog, TRANSACTION_READ, &turn->transaction);

	int64_t now_ns = catalog_now(table->catalog, NULL);
	TRY(transaction_begin(table->catalog, TRANSACTION_WRITE_ROWS, &turn->transaction));
	TRY(catalog_lock_claims(turn->transaction, now_ns, now_ns - LEASE_SILENCE_NS));
	return catalog_release_claims(turn->transaction, lease_id(table->lease), table->ended);
}

void claim_turn_clear(ClaimTurn *turn)
{
	g_clear_pointer(&turn->transaction, transaction_free);
	if (turn->table)
		g_mutex_unlock(&turn->table->mutex);
	turn->table = NULL;
}

unsigned claim_turn_count(const ClaimTurn *turn)
{
	return g_hash_table_size(turn->table->by_name);
}

bool claim_turn_has(const ClaimTurn *turn, const struct stored_object *object)
{
	return g_hash_table_contains(turn->table->by_name, object->name);
}

void claim_turn_skip_claimed(const ClaimTurn *turn, GArray *objects)
{
	for (unsigned i = objects->len; i-- > 0;) {
		if (claim_turn_has(turn, stored_object_at(objects, i)))
			g_array_remove_index(objects, i);
	}
}

static gboolean arrived_until(void *name, void *object, void *until_ns)
{
	return ((const struct stored_object *)object)->first_arrival <= *(int64_t *)until_ns;
}

struct error *claim_turn_find_busy(const ClaimTurn *turn, int64_t until_ns, bool *busy)
{
	*busy = g_hash_table_find(turn->table->by_name, arrived_until, &until_ns) != NULL;
	if (*busy || !turn->table->lease)
		return NULL;
	return catalog_has_claim_until(turn->transaction, until_ns, busy);
}

static Claim *claim_new(ClaimTable *table, const GArray *objects)
{
	Claim *claim = g_new(Claim, 1);

	*claim = (Claim){ table, stored_objects_new() };
	g_array_append_vals(claim->objects, objects->data, objects->len);
	for (unsigned i = 0; i < objects->len; i++) {
		struct stored_object *object = stored_object_at(claim->objects, i);

		object->name = g_strdup(object->name);
		g_hash_table_insert(table->by_name, object->name, object);
	}
	return claim;
}

static void note_ended(ClaimTable *table, const GArray *objects)
{
	for (unsigned i = 0; table->lease && i < objects->len; i++)
		g_array_append_val(table->ended, stored_object_at(objects, i)->id);
}

struct error *claim_turn_commit(ClaimTurn *turn, const GArray *objects, Claim **claim)
{
	ClaimTable *table = turn->table;

	if (table->lease) {
		TRY(catalog_claim_objects(turn->transaction, lease_id(table->lease), objects));

		struct error *err = transaction_commit(turn->transaction);
		if (err) {
			/* It may have been committed all the same. */
			note_ended(table, objects);
			return err;
		}
		g_array_set_size(table->ended, 0);
	}
	g_clear_pointer(&turn->transaction, transaction_free);
	if (objects->len)
		*claim = claim_new(table, objects);
	return NULL;
}

struct error *store_claim(Store *store, const GArray *objects, Claim **claim)
{
	g_auto(ClaimTurn) turn = { 0 };
	bool taken = false;

	*claim = NULL;
	TRY(claim_turn_begin(store->claims, &turn));
	for (unsigned i = 0; i < objects->len; i++)
		taken |= claim_turn_has(&turn, stored_object_at(objects, i));
	if (!taken && store->lease)
		TRY(catalog_has_claim_on(turn.transaction, objects, &taken));
	if (taken)
		return NULL;
	TRY(claim_turn_commit(&turn, objects, claim));
	*claim = *claim ?: claim_new(store->claims, objects);
	return NULL;
}

void claim_free_before_turn(Claim *claim)
{
	if (!claim)
		return;

	ClaimTable *table = claim->table;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	for (unsigned i = 0; i < claim->objects->len; i++)
		g_hash_table_remove(table->by_name, stored_object_at(claim->objects, i)->name);
	note_ended(table, claim->objects);
	g_array_unref(claim->objects);
	g_free(claim);
}

struct error *claim_table_flush(ClaimTable *table)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	g_autoptr(Transaction) transaction = NULL;

	if (table->ended->len == 0)
		return NULL;
	TRY(transaction_begin(table->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(catalog_release_claims(transaction, lease_id(table->lease), table->ended));
	TRY(transaction_commit(transaction));
	g_array_set_size(table->ended, 0);
	return NULL;
}

void claim_free(Claim *claim)
{
	if (!claim)
		return;

	ClaimTable *table = claim->table;
	claim_free_before_turn(claim);
	/* Should this fail, compaction's next turn does it. */
	error_free(claim_table_flush(table));
}
