/* Sweeps away orphans: stored objects that the catalog does not list, left by unfinished writes. */
#include <inttypes.h>

#include "collector/catalog/orphans.h"
#include "collector/store/store_private.h"
#include "shared/log.h"

/* How long a writer may take from storing an object to committing it. */
#define GRACE_NS (300 * NS_PER_SECOND)
/* How long a deleted orphan stays marked, so that the commit of a writer that froze still fails. */
#define MARK_LASTS_NS (NS_PER_SECOND * 30 * 24 * 3600)

static struct error *add_found(void *found, const char *name, uint64_t size, int64_t written_ns)
{
	if (g_utf8_validate(name, -1, NULL))
		g_hash_table_insert(found, g_strdup(name), g_memdup2(&size, sizeof(size)));
	return NULL;
}

static struct error *find_orphans(Store *store, GHashTable *found)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(objects_list_data(store->objects, add_found, found));
	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return catalog_subtract_known_objects(transaction, found);
}

/*
 * A writer may be about to commit an orphan. So the sweep marks orphans while no other commit can
 * run, and a later commit that names a marked object fails.
 */
static struct error *mark_orphans(Store *store, const GList *orphans, GPtrArray *marked)
{
	int64_t now_ns = catalog_now(store->catalog, NULL);
	const struct sweep_times times = { now_ns, now_ns - GRACE_NS, now_ns - MARK_LASTS_NS };
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_mark_orphans(transaction, orphans, &times, marked));
	return transaction_commit(transaction);
}

struct error *orphans_sweep(Store *store, bool nobody_writes)
{
	g_autoptr(GHashTable) found =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autoptr(GPtrArray) marked = g_ptr_array_new_with_free_func(g_free);
	uint64_t bytes = 0;

	TRY(find_orphans(store, found));

	g_autoptr(GList) orphans = g_hash_table_get_keys(found);
	if (nobody_writes) {
		for (const GList *orphan = orphans; orphan; orphan = orphan->next)
			g_ptr_array_add(marked, g_strdup(orphan->data));
	} else if (orphans) {
		TRY(mark_orphans(store, orphans, marked));
	}
	for (unsigned i = 0; i < marked->len; i++) {
		const uint64_t *size = g_hash_table_lookup(found, marked->pdata[i]);

		pin_table_retire(store->pins, marked->pdata[i], size ? *size : 0);
		bytes += size ? *size : 0;
	}
	if (marked->len)
		log_info("removed %u files that unfinished writes left (%" PRIu64 " bytes)",
			 marked->len, bytes);
	return NULL;
}
