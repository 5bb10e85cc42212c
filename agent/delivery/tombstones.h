/*
 * Packs and unpacks a batch of one stream's tombstones, which are the envelopes of dropped chunks.
 * A batch is their size (u32), then one LZ4 block. They differ so little that a day of them fits
 * where a few chunks would.
 */
#pragma once

#include "shared/chunk/envelope.h"

/* A batch of the tombstones in earlier (NULL is none) and of one for the chunk. */
GBytes *tombstones_pack(const GByteArray *earlier, const struct envelope *chunk);

/* Gives the tombstones one after another, as envelope_read() takes them. */
struct error *tombstones_unpack(struct span batch, GByteArray **tombstones);
