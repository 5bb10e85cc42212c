/* The columns of a block's samples, for block_codec.c. Each value is coded against a guess. */
#pragma once

#include "collector/segment/block.h"

void sample_columns_write(Codec *codec, GByteArray *out, const struct block *block);

/* The block has its lanes and tasks already. */
struct error *sample_columns_read(Codec *codec, struct cursor *input, size_t count, unsigned parts,
				  uint32_t stack_count, struct block *block);
