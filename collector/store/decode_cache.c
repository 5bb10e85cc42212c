#include "collector/store/decode_cache.h"

#include "collector/store/query_queue.h"

enum {
	UNUSED_LIFETIME_US = 60 * G_USEC_PER_SEC,
	KEY_MEMORY = 160,
};

struct key {
	char *text;
	struct entry *entry;
};

struct entry {
	struct decoded decoded; /* first, since users hold a pointer to it */
	DecodeCache *cache;
	uint64_t number;
	struct key *keys;
	unsigned key_count;

	/* Under the cache's mutex. */
	enum {
		ENTRY_DECODING,
		ENTRY_SHARED,
		ENTRY_PRIVATE,
	} state;
	unsigned users;
	GList link; /* while it has none */
	int64_t released_us;
};

struct decode_cache {
	const struct memory_pool *pool;
	GMutex mutex;
	GCond decoded;
	GHashTable *keys; /* struct key by its text. A newer entry takes a key from an older one. */
	GQueue unused;    /* the one used longest ago comes first */
	uint64_t last_number;
	struct decode_cache_stats stats; /* its bytes are those of the unused entries */
};

DecodeCache *decode_cache_new(const struct memory_pool *pool)
{
	DecodeCache *cache = g_new0(DecodeCache, 1);

	cache->pool = pool;
	g_mutex_init(&cache->mutex);
	g_cond_init(&cache->decoded);
	cache->keys = g_hash_table_new(g_str_hash, g_str_equal);
	return cache;
}

static void entry_free(struct entry *entry)
{
	if (entry->decoded.value)
		entry->decoded.free_value(entry->decoded.value);
	for (unsigned i = 0; i < entry->key_count; i++)
		g_free(entry->keys[i].text);
	g_free(entry->keys);
	g_free(entry);
}

void decode_cache_free(DecodeCache *cache)
{
	if (!cache)
		return;
	while (cache->unused.head)
		entry_free(g_queue_pop_head_link(&cache->unused)->data);
	g_hash_table_unref(cache->keys);
	g_cond_clear(&cache->decoded);
	g_mutex_clear(&cache->mutex);
	g_free(cache);
}

static size_t cost_of(const struct entry *entry)
{
	return entry->decoded.bytes + (size_t)entry->key_count * KEY_MEMORY;
}

static void remove_keys(struct entry *entry)
{
	GHashTable *keys = entry->cache->keys;

	for (struct key *key = entry->keys; key < entry->keys + entry->key_count; key++) {
		if (g_hash_table_lookup(keys, key->text) == key)
			g_hash_table_remove(keys, key->text);
	}
}

static void remove_from_unused(struct entry *entry)
{
	g_queue_unlink(&entry->cache->unused, &entry->link);
	entry->cache->stats.bytes -= cost_of(entry);
}

/* A quarter of the pool stays free, for what the allocator loses between entries. */
static struct entry *take_surplus(DecodeCache *cache)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->mutex);
	struct entry *oldest = g_queue_peek_head(&cache->unused);
	int64_t room = cache->pool->size / 4 * 3 - cache->pool->used;

	if (!oldest || ((int64_t)cache->stats.bytes <= room &&
			g_get_monotonic_time() - oldest->released_us < UNUSED_LIFETIME_US))
		return NULL;
	remove_from_unused(oldest);
	remove_keys(oldest);
	return oldest;
}

void decode_cache_trim(DecodeCache *cache)
{
	for (struct entry *entry; (entry = take_surplus(cache));)
		entry_free(entry);
}

struct decode_cache_stats decode_cache_stats(DecodeCache *cache)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->mutex);

	return cache->stats;
}

static struct entry *find_entry(DecodeCache *cache, const GPtrArray *keys, unsigned *places)
{
	struct entry *entry = NULL;

	for (unsigned i = 0; i < keys->len; i++) {
		const struct key *key = g_hash_table_lookup(cache->keys, keys->pdata[i]);

		if (!key || (entry && key->entry != entry))
			return NULL;
		entry = key->entry;
		places[i] = key - entry->keys;
	}
	return entry;
}

static struct entry *add_entry(DecodeCache *cache, const GPtrArray *keys, unsigned *places)
{
	struct entry *entry = g_new(struct entry, 1);

	*entry = (struct entry){ .cache = cache,
				 .number = ++cache->last_number,
				 .keys = g_new(struct key, keys->len),
				 .key_count = keys->len,
				 .users = 1,
				 .link = { entry } };
	for (unsigned i = 0; i < keys->len; i++) {
		entry->keys[i] = (struct key){ g_strdup(keys->pdata[i]), entry };
		g_hash_table_replace(cache->keys, entry->keys[i].text, &entry->keys[i]);
		places[i] = i;
	}
	cache->stats.misses += keys->len;
	return entry;
}

/* Returns a shared entry, or else one in ENTRY_DECODING that the caller must decode. */
static struct entry *find_or_add_entry(DecodeCache *cache, const GPtrArray *keys, unsigned *places,
				       bool *is_new)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->mutex);
	struct entry *entry;

	while ((entry = find_entry(cache, keys, places)) && entry->state == ENTRY_DECODING)
		g_cond_wait(&cache->decoded, &cache->mutex);
	*is_new = !entry;
	if (!entry)
		return add_entry(cache, keys, places);
	if (entry->users++ == 0)
		remove_from_unused(entry);
	cache->stats.hits += keys->len;
	return entry;
}

static void end_decoding(struct entry *entry, bool is_shared)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&entry->cache->mutex);

	entry->state = is_shared ? ENTRY_SHARED : ENTRY_PRIVATE;
	if (!is_shared)
		remove_keys(entry);
	g_cond_broadcast(&entry->cache->decoded);
}

struct error *decode_cache_get(DecodeCache *cache, const GPtrArray *keys, decode_function *decode,
			       void *context, unsigned *places, const struct decoded **decoded)
{
	bool is_new;
	struct entry *entry = find_or_add_entry(cache, keys, places, &is_new);
	struct error *err = is_new ? decode(context, &entry->decoded) : NULL;

	if (is_new)
		end_decoding(entry, !err && !entry->decoded.is_private);
	if (err)
		entry_free(entry);
	else
		*decoded = &entry->decoded;
	return err;
}

void decode_cache_release(const struct decoded *decoded)
{
	struct entry *entry = (struct entry *)decoded;
	DecodeCache *cache = entry->cache;

	if (entry->state == ENTRY_PRIVATE) {
		entry_free(entry);
		return;
	}
	g_mutex_lock(&cache->mutex);
	if (--entry->users == 0) {
		entry->released_us = g_get_monotonic_time();
		g_queue_push_tail_link(&cache->unused, &entry->link);
		cache->stats.bytes += cost_of(entry);
	}
	g_mutex_unlock(&cache->mutex);
	decode_cache_trim(cache);
}

uint64_t decode_cache_peek(DecodeCache *cache, const char *text)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&cache->mutex);
	const struct key *key = g_hash_table_lookup(cache->keys, text);

	return key ? key->entry->number : 0;
}
