/*
 * A block's addresses that no mapping holds. They are mostly pointers into a few heaps and stacks,
 * so each is stored as its region, and its distance from that region's one before.
 */
#pragma once

#include "collector/segment/column.h"

void stray_columns_write(Codec *codec, GByteArray *out, const GByteArray *strays);

/* Replaces what strays holds. */
struct error *stray_columns_read(Codec *codec, struct cursor *input, GByteArray *strays);
