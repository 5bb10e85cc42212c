/*
 * Encodes a block's addresses that no mapping holds. They are mostly pointers into a few heaps and
 * stacks, so each is stored as its region, and its distance from the previous address in that
 * region.
 */
#pragma once

#include "collector/segment/column.h"

void unmapped_columns_write(Codec *codec, GByteArray *out, const GByteArray *unmapped);

/* Replaces what unmapped holds. */
struct error *unmapped_columns_read(Codec *codec, struct cursor *input, GByteArray *unmapped);
