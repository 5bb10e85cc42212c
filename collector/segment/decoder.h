/* Decodes chunks into a block: samples become rows, and callchains become dictionary stacks. */
#pragma once

#include "collector/segment/block.h"

typedef struct decoder Decoder;

/* Adds the chunks' strings, modules and stacks to dictionary, which outlives it. */
Decoder *decoder_new(struct dictionary *dictionary);
void decoder_free(Decoder *decoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decoder, decoder_free)

/*
 * Appends a chunk's file, whose digest the caller has checked, to block. The fleet times are those
 * of the envelope's start and end. After an error the block is of no use.
 */
struct error *decoder_add(Decoder *decoder, struct span file, int64_t start_ns, int64_t end_ns,
			  struct block *block);
