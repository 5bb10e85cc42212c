#include "agent/delivery/tombstones.h"

#include <lz4.h>

enum {
	UNPACKED_MAX = 2 * ENVELOPE_MAX_SIZE,
};

GBytes *tombstones_pack(const GByteArray *earlier, const struct envelope *chunk)
{
	g_autoptr(GByteArray) plain = g_byte_array_new();
	if (earlier)
		put_span(plain, span_of_array(earlier));
	struct envelope tombstone = *chunk;
	tombstone.dropped = true;
	tombstone.status = NULL;
	envelope_write(plain, &tombstone);

	GByteArray *batch = g_byte_array_new();
	put_u32(batch, plain->len);
	int capacity = LZ4_compressBound((int)plain->len);
	int size =
		LZ4_compress_default((const char *)plain->data, (char *)put_space(batch, capacity),
				     (int)plain->len, capacity);
	g_byte_array_set_size(batch, sizeof(uint32_t) + size);
	return g_byte_array_free_to_bytes(batch);
}

struct error *tombstones_unpack(struct span batch, GByteArray **tombstones)
{
	struct cursor input = cursor_over(batch);
	uint32_t size = cursor_u32(&input);
	struct span block = cursor_rest(&input);
	if (size == 0 || size > UNPACKED_MAX || block.size == 0 || block.size > UNPACKED_MAX)
		return error_new(ERROR_DAMAGED, "not a bundle of tombstones");
	g_autoptr(GByteArray) plain = g_byte_array_new();
	if (LZ4_decompress_safe((const char *)block.data, (char *)put_space(plain, size),
				(int)block.size, (int)size) != (int)size)
		return error_new(ERROR_DAMAGED, "a damaged bundle of tombstones");
	*tombstones = g_steal_pointer(&plain);
	return NULL;
}
