#include "collector/symbols/table_cache.h"

/* The bytes that an entry takes besides its table. */
enum {
	ENTRY_OVERHEAD = 256
};

struct entry {
	char *key;
	GBytes *table; /* NULL while a thread loads it */
	GList link;
};

struct table_cache {
	GMutex lock;
	GCond loaded;
	GHashTable *entries;
	GQueue recent; /* loaded entries, the latest first */
	uint64_t bytes, max_bytes;
};

static void entry_free(void *data)
{
	struct entry *entry = data;
	g_bytes_unref(entry->table);
	g_free(entry->key);
	g_free(entry);
}

TableCache *table_cache_new(uint64_t max_bytes)
{
	TableCache *cache = g_new0(TableCache, 1);
	g_mutex_init(&cache->lock);
	g_cond_init(&cache->loaded);
	cache->entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, entry_free);
	cache->max_bytes = max_bytes;
	return cache;
}

void table_cache_free(TableCache *cache)
{
	g_hash_table_unref(cache->entries);
	g_cond_clear(&cache->loaded);
	g_mutex_clear(&cache->lock);
	g_free(cache);
}

/* Gives the cached table, or else NULL and a claim that the caller must pass to cache_fill(). */
static GBytes *cache_find_or_claim(TableCache *cache, const char *key, struct entry **claim)
{
	g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cache->lock);
	struct entry *entry;
	while ((entry = g_hash_table_lookup(cache->entries, key)) && !entry->table)
		g_cond_wait(&cache->loaded, &cache->lock);
	if (entry) {
		g_queue_unlink(&cache->recent, &entry->link);
		g_queue_push_head_link(&cache->recent, &entry->link);
		return g_bytes_ref(entry->table);
	}
	*claim = entry = g_new(struct entry, 1);
	*entry = (struct entry){ .key = g_strdup(key), .link = { .data = entry } };
	g_hash_table_insert(cache->entries, entry->key, entry);
	return NULL;
}

static uint64_t cost_of(GBytes *table)
{
	return g_bytes_get_size(table) + ENTRY_OVERHEAD;
}

/* table is NULL if loading failed. */
static void cache_fill(TableCache *cache, struct entry *claim, GBytes *table)
{
	g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cache->lock);
	g_cond_broadcast(&cache->loaded);
	if (!table || cost_of(table) > cache->max_bytes) {
		g_hash_table_remove(cache->entries, claim->key);
		return;
	}
	claim->table = g_bytes_ref(table);
	g_queue_push_head_link(&cache->recent, &claim->link);
	cache->bytes += cost_of(table);
	while (cache->bytes > cache->max_bytes) {
		struct entry *oldest = g_queue_pop_tail_link(&cache->recent)->data;
		cache->bytes -= cost_of(oldest->table);
		g_hash_table_remove(cache->entries, oldest->key);
	}
}

struct error *table_cache_get(TableCache *cache, const char *key, table_loader *load, void *context,
			      GBytes **table)
{
	struct entry *claim = NULL;
	*table = cache_find_or_claim(cache, key, &claim);
	if (!claim)
		return NULL;
	struct error *err = load(context, table);
	cache_fill(cache, claim, err ? NULL : *table);
	return err;
}
