/* Puts the chunks of a block together again, one after the other. */
#pragma once

#include "collector/segment/block.h"
#include "shared/chunk/chunk.h"

typedef struct rebuilder Rebuilder;

/* Both outlive it. Without a dictionary, the block needs no samples and the chunks get none. */
Rebuilder *rebuilder_new(const struct dictionary *dictionary, const struct block *block);
void rebuilder_free(Rebuilder *rebuilder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rebuilder, rebuilder_free)

/* In an array with a number for each sample of a block: leave this one out. */
#define SAMPLE_REJECTED UINT32_MAX

/* Leaves out the records of those of the block's notes for which omitted, which is borrowed, is
 * set. */
void rebuilder_omit_notes(Rebuilder *rebuilder, const bool *omitted);

/* The block's next chunk, which it must have. verdicts may be NULL, for all samples. */
struct error *rebuilder_next(Rebuilder *rebuilder, const uint32_t *verdicts, struct chunk **chunk);

/* Passes over the next chunk. */
void rebuilder_skip(Rebuilder *rebuilder);
