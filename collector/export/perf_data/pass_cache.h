/*
 * Keeps the output of the measuring pass compressed in memory, so that a download of usual size
 * needs no second pass.
 */
#pragma once

#include "shared/bytes.h"

typedef struct pass_cache {
	GQueue rounds;
	size_t size;
	size_t charged;      /* to the query's budget */
	bool overflowed;     /* the cache is then empty, and stays so */
	GThread *compressor; /* at work on the newest round, or NULL */
	GByteArray *spare;   /* the compressor's round */
} PassCache;

/*
 * Compresses *round while the caller makes the next, and leaves an array to make that in. An empty
 * round ends the pass: only then are size and overflowed final. progress is about the share of the
 * pass that is done, or more. The cache gives up as soon as the whole is not going to fit.
 */
void pass_cache_add(PassCache *cache, GByteArray **round, double progress);

/* Appends the oldest round and drops it, or appends nothing after the last. */
void pass_cache_take(PassCache *cache, GByteArray *out);

/* Drops all rounds, and marks it overflowed. */
void pass_cache_abandon(PassCache *cache);
