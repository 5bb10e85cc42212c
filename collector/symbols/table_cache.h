/* Caches symbol tables and source tables, and evicts the least recently used. Thread-safe. */
#pragma once

#include <stdint.h>

#include "shared/error.h"

typedef struct table_cache TableCache;

TableCache *table_cache_new(uint64_t max_bytes);
void table_cache_free(TableCache *cache);

typedef struct error *table_loader(void *context, GBytes **table);

/*
 * The table under key, from load unless it is kept. Threads that ask for one key at once share one
 * loading. A key names its content for good, so nothing here is ever stale.
 */
struct error *table_cache_get(TableCache *cache, const char *key, table_loader *load, void *context,
			      GBytes **table);
