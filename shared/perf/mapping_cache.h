/*
 * Remembers the mappings that frames have lately fallen into, since a search of the tree for each
 * frame takes a tenth of a sample's time. An entry holds while its process's version does.
 */
#pragma once

#include "shared/perf/machine.h"

enum {
	MAPPING_CACHE_BITS = 9,
	/* Addresses this close share an entry. Few libraries are smaller. */
	MAPPING_CACHE_GRAIN_BITS = 17,
};

struct cached_mapping {
	uint64_t version, start, size;
	const struct mapping *mapping;
	unsigned flags; /* for the caller's use */
};

/* All zero is empty. */
struct mapping_cache {
	struct cached_mapping entries[1 << MAPPING_CACHE_BITS];
};

/* The one entry that may hold the address. */
static inline struct cached_mapping *
mapping_cache_entry(struct mapping_cache *cache, const struct process *process, uint64_t address)
{
	uint64_t key = (address >> MAPPING_CACHE_GRAIN_BITS) ^ process->version << 24;

	return &cache->entries[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - MAPPING_CACHE_BITS)];
}

static inline bool cached_mapping_holds(const struct cached_mapping *entry,
					const struct process *process, uint64_t address)
{
	return entry->version == process->version && address - entry->start < entry->size;
}

static inline struct cached_mapping cached_mapping_of(const struct process *process,
						      const struct mapping *mapping)
{
	return (struct cached_mapping){ process->version, mapping->start,
					mapping->end - mapping->start, mapping };
}
