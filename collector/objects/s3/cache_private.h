/*
 * An LRU cache of remote objects on local disk. Each object is a sparse file that holds only the
 * pages that were read or written. Thread-safe.
 */
#pragma once

#include "collector/objects/objects.h"

/* Gives a range's bytes, cut at the object's end, and the object's size. */
typedef struct error *cache_fetcher(void *context, const char *name, uint64_t position,
				    uint64_t size, GByteArray **bytes, uint64_t *object_size);

struct cache_options {
	const char *directory;
	uint64_t max_bytes; /* with 0 nothing is kept, and the directory may be another cache's */
	cache_fetcher *fetch;
	void *context;
};

typedef struct cache Cache;

/* Starts empty. Nothing is synced, so a crash may have left anything. */
struct error *cache_open(const struct cache_options *options, Cache **cache);
void cache_free(Cache *cache);

/* Reads what there is no room for straight from the store. */
struct error *cache_open_file(Cache *cache, const char *name, ObjectFile **file);

/* A descriptor of all of an object. One that there is no room for is in a file without a name. */
struct error *cache_open_whole(Cache *cache, const char *name, int *fd);

/* Keeps a copy of an object that was just written, if there is room: parts, or else fd. */
void cache_add(Cache *cache, const char *name, uint64_t size, const struct span *parts,
	       size_t count, int fd);

void cache_evict(Cache *cache, const char *name);

/* Sets only the fields whose names start with cache_. */
void cache_get_stats(Cache *cache, struct objects_stats *stats);
