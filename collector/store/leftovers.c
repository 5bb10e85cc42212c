/* What is stored, whether the catalog knows of it or not. */
#include <inttypes.h>

#include "collector/store/store_private.h"
#include "shared/log.h"

/* How long a writer may take from storing an object to committing it. */
#define GRACE_NS (300 * NS_PER_SECOND)
/* And how long one that has frozen meanwhile is still told that it came too late. */
#define VERDICT_LASTS_NS (NS_PER_SECOND * 30 * 24 * 3600)

#define SELECT_NAMES_KEPT SELECT_NAMES_IN_USE " UNION ALL SELECT name FROM retired"
#define CONDEMN_ALL_BUT(names)                                                                     \
	"UPDATE strays SET condemned = 1 WHERE last_seen = $1 AND first_seen <= $2 AND NOT EXISTS" \
	" (SELECT 1 FROM (" names ") AS kept WHERE kept.name = strays.name) RETURNING name"

static struct error *add_found(void *found, const char *name, uint64_t size, int64_t written_ns)
{
	if (g_utf8_validate(name, -1, NULL))
		g_hash_table_insert(found, g_strdup(name), g_memdup2(&size, sizeof(size)));
	return NULL;
}

static struct error *remove_listed(void *found, const struct sql_value *row)
{
	g_hash_table_remove(found, row[0].text);
	return NULL;
}

static struct error *find_strays(Store *store, GHashTable *found)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(inventory_list_stored(store->objects, add_found, found));
	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return transaction_run(transaction, store->lease ? SELECT_NAMES_KEPT : SELECT_NAMES_IN_USE,
			       SQL_NO_ARGS, remove_listed, found);
}

/*
 * A stray may be about to be committed. No commit runs beside this transaction, and any later one
 * looks for its verdict, so an object is either committed or condemned.
 */
static struct error *condemn(Store *store, GList *strays, GPtrArray *condemned)
{
	int64_t now_ns = catalog_now(store->catalog, NULL);
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	for (; strays; strays = strays->next)
		TRY(transaction_run(
			transaction,
			"INSERT INTO strays (name, first_seen, last_seen) VALUES ($1, $2, $2)"
			" ON CONFLICT (name) DO UPDATE SET last_seen = $2",
			SQL_ARGS(SQL_TEXT(strays->data), SQL_INT(now_ns)), NULL, NULL));
	TRY(transaction_run(
		transaction,
		"DELETE FROM strays WHERE last_seen < $1 AND (condemned = 0 OR last_seen < $2)",
		SQL_ARGS(SQL_INT(now_ns), SQL_INT(now_ns - VERDICT_LASTS_NS)), NULL, NULL));
	TRY(transaction_run(transaction,
			    store->lease ? CONDEMN_ALL_BUT(SELECT_NAMES_KEPT)
					 : CONDEMN_ALL_BUT(SELECT_NAMES_IN_USE),
			    SQL_ARGS(SQL_INT(now_ns), SQL_INT(now_ns - GRACE_NS)), sql_take_text,
			    condemned));
	return transaction_commit(transaction);
}

struct error *leftovers_sweep(Store *store, bool nobody_writes)
{
	g_autoptr(GHashTable) found =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autoptr(GPtrArray) condemned = g_ptr_array_new_with_free_func(g_free);
	uint64_t bytes = 0;

	TRY(find_strays(store, found));

	g_autoptr(GList) strays = g_hash_table_get_keys(found);
	if (nobody_writes) {
		for (const GList *stray = strays; stray; stray = stray->next)
			g_ptr_array_add(condemned, g_strdup(stray->data));
	} else if (strays) {
		TRY(condemn(store, strays, condemned));
	}
	for (unsigned i = 0; i < condemned->len; i++) {
		const uint64_t *size = g_hash_table_lookup(found, condemned->pdata[i]);

		pin_board_retire(store->pins, condemned->pdata[i], size ? *size : 0);
		bytes += size ? *size : 0;
	}
	if (condemned->len)
		log_info("removed %u files that unfinished writes left (%" PRIu64 " bytes)",
			 condemned->len, bytes);
	return NULL;
}
