/* Compresses and decompresses the LZ4 frames that a chunk is made of. */
#pragma once

#include "shared/cursor.h"

/* Both are skippable frames. */
#define ENVELOPE_FRAME_MAGIC 0x184D2A50U
#define FOREIGN_FRAME_MAGIC 0x184D2A51U

/* Returns where the frame's content starts, for skippable_end(). */
size_t skippable_begin(GByteArray *out, uint32_t magic);
void skippable_end(GByteArray *out, size_t start);

/* Appends one frame, with a content checksum, that holds all parts. */
struct error *lz4_frame_compress(GByteArray *out, const struct span *parts, size_t count);

/*
 * Appends the content of the frame at the cursor; out may grow to max_size. With is_known the frame
 * has passed this before, and its content is not checked again.
 */
struct error *lz4_frame_decompress(struct cursor *input, size_t max_size, bool is_known,
				   GByteArray *out);
