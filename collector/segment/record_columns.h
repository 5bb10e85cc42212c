/*
 * A block's records that are no samples. Every run of a program gives the same ones, but for pids,
 * addresses and times. With those taken out into columns, the rest compresses to almost nothing.
 */
#pragma once

#include "collector/segment/block.h"

void record_columns_write(Codec *codec, GByteArray *out, const struct block *block);

/* The block has its chunks already. */
struct error *record_columns_read(Codec *codec, struct cursor *input, struct block *block);
