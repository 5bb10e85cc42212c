/* The rounds of a first pass, compressed in memory, so that a download of usual size needs no
 * second. */
#pragma once

#include "shared/bytes.h"

typedef struct stash {
	GQueue rounds;
	size_t size;
	size_t charged;    /* to the query's budget */
	bool overflowed;   /* it then holds nothing, and takes nothing */
	GThread *packer;   /* at work on the newest round, or NULL */
	GByteArray *spare; /* the packer's round */
} Stash;

/*
 * Compresses *round while the caller makes the next, and leaves an array to make that in. An empty
 * round ends the pass: only then are size and overflowed final.
 */
void stash_add(Stash *stash, GByteArray **round);

/* Appends the oldest round and drops it, or appends nothing after the last. */
void stash_take(Stash *stash, GByteArray *out);

/* Drops all rounds, and marks it overflowed. */
void stash_give_up(Stash *stash);
