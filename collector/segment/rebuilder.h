/* Rebuilds the chunks of a block, record for record. It is the inverse of decoder.h. */
#pragma once

#include "collector/segment/block.h"
#include "shared/chunk/chunk.h"

typedef struct rebuilder Rebuilder;

/* Both outlive it. Without a dictionary, the block needs no samples and the chunks get none. */
Rebuilder *rebuilder_new(const struct dictionary *dictionary, const struct block *block);
void rebuilder_free(Rebuilder *rebuilder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rebuilder, rebuilder_free)

/* In the group ids of a block's samples: the filter has rejected this one. */
#define SAMPLE_REJECTED UINT32_MAX

/* Leaves out each side-band record of the block for which omitted, which is borrowed, is set. */
void rebuilder_omit_sidebands(Rebuilder *rebuilder, const bool *omitted);

/* May change the block's sample with this index before it is written. */
typedef void sample_amender(void *context, uint32_t index, struct sample *sample);
void rebuilder_amend_samples(Rebuilder *rebuilder, sample_amender *amend, void *context);

/* Rebuilds the block's next chunk, which must exist. group_ids may be NULL, for all samples. */
struct error *rebuilder_next(Rebuilder *rebuilder, const uint32_t *group_ids, struct chunk **chunk);

/* Passes over the next chunk. */
void rebuilder_skip(Rebuilder *rebuilder);
