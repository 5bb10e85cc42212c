/*
 * Shares what queries have decoded from stored objects, among those that run at once and with later
 * ones. A query charges its own budget for an entry while it uses it. The other entries stay in the
 * memory that queries leave free. Thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shared/error.h"

struct memory_pool;
typedef struct decode_cache DecodeCache;

DecodeCache *decode_cache_new(const struct memory_pool *pool);

/* Every entry must have been released. */
void decode_cache_free(DecodeCache *cache);

/* Frees the entries that no longer fit, or that nobody has used for a minute. */
void decode_cache_trim(DecodeCache *cache);

struct decode_cache_stats {
	uint64_t bytes, hits, misses;
};

struct decode_cache_stats decode_cache_stats(DecodeCache *cache);

/* An entry's content, which nobody changes. */
struct decoded {
	void *value;
	GDestroyNotify free_value;
	size_t bytes;
	bool is_private; /* it is not fit to be shared */
};

/* It may set decoded even if it fails, to have it freed. */
typedef struct error *decode_function(void *context, struct decoded *decoded);

/*
 * Gives the entry that holds all of keys, and perhaps more; it waits if another thread is decoding
 * that. If there is none, it calls decode, whose result must hold the keys' data in their order.
 * places gets the position of each key in the entry. There is at least one key.
 */
struct error *decode_cache_get(DecodeCache *cache, const GPtrArray *keys, decode_function *decode,
			       void *context, unsigned *places, const struct decoded **decoded);
void decode_cache_release(const struct decoded *decoded);

/* A number that the keys of one entry have in common, or 0 if no entry has the key. */
uint64_t decode_cache_peek(DecodeCache *cache, const char *key);
