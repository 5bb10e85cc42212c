/* Reads the fields of a block's samples that no column holds, such as a tracepoint's payload. */
#pragma once

#include "collector/segment/block.h"

/* The spans are as in struct sample, and borrow from the block. */
struct sample_extras {
	const struct event *event; /* of its chunk, with its name and its tracepoint's format */
	struct span raw, details, page_sizes;
};

typedef struct block_extras BlockExtras;

BlockExtras *block_extras_new(void);
void block_extras_free(BlockExtras *extras);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlockExtras, block_extras_free)

/*
 * Gives the extras of each sample. The block needs its samples and records. The result and its
 * events last until the next call, after which another event may have the same address.
 */
struct error *block_extras_read(BlockExtras *extras, const struct block *block,
				struct sample_extras **of_samples);

size_t block_extras_memory(const BlockExtras *extras);
