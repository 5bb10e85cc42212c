/* Encodes a block's samples as columns, each value as its difference from a prediction. */
#pragma once

#include "collector/segment/block.h"

void sample_columns_write(Codec *codec, GByteArray *out, const struct block *block);

/* The block has its counters and tasks already. */
struct error *sample_columns_read(Codec *codec, struct cursor *input, size_t count, unsigned parts,
				  uint32_t stack_count, struct block *block);
