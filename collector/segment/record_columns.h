/*
 * Encodes the bytes of a block's side-band records. Every execution of a program gives the same
 * records, but for pids, addresses and times. Those move into columns, and the rest compresses to
 * almost nothing.
 */
#pragma once

#include "collector/segment/block.h"

void record_columns_write(Codec *codec, GByteArray *out, const struct block *block);

/* The block has its chunks already. */
struct error *record_columns_read(Codec *codec, struct cursor *input, struct block *block);
