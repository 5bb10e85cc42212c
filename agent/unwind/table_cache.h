/* The tables of the binaries that stacks pass through, within a bound on memory. */
#pragma once

#include "agent/unwind/code_opener.h"
#include "agent/unwind/table.h"
#include "shared/units.h"

/*
 * A table that was used this recently gives way to no other. So more binaries than fit cost some
 * of them their rules, and not a reading of each for every sample.
 */
#define TABLE_IN_USE_NS (10 * NS_PER_SECOND)

enum {
	TABLE_CACHE_SIZE = 48 << 20
};

struct table_request {
	const struct process *process;
	const struct mapping *mapping;
	const struct architecture *architecture;
	uint64_t time; /* the sample's */
};

typedef struct table_cache TableCache;

TableCache *table_cache_new(struct code_opener opener, size_t max_bytes);
void table_cache_free(TableCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TableCache, table_cache_free)

/*
 * Valid until a call whose time is TABLE_IN_USE_NS after that of the last one for it. NULL if the
 * file cannot be had, or there is no room for now.
 */
const Table *table_cache_find(TableCache *cache, const struct table_request *request);
