/*
 * Copies of remote objects on local disk: a sparse file each, of which only the pages that somebody
 * read or wrote are there. The least recently used objects go first. Thread-safe.
 */
#pragma once

#include "collector/store/objects.h"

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

void cache_forget(Cache *cache, const char *name);

/* Sets the cache's fields. */
void cache_count(Cache *cache, struct objects_counts *counts);
