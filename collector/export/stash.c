#include "collector/export/stash.h"

#include <lz4.h>

enum {
	STASH_BYTES_MAX = 32 << 20,
	ACCELERATION = 4
};

struct round {
	int size, packed_size;
	char packed[];
};

static void *pack(void *data)
{
	const GByteArray *round = data;
	int room = LZ4_compressBound((int)round->len);
	g_autofree struct round *kept = g_malloc(sizeof(*kept) + room);

	kept->size = (int)round->len;
	kept->packed_size = LZ4_compress_fast((const char *)round->data, kept->packed, kept->size,
					      room, ACCELERATION);
	return g_memdup2(kept, sizeof(*kept) + kept->packed_size);
}

static void keep(Stash *stash, struct round *round)
{
	g_queue_push_tail(&stash->rounds, round);
	stash->size += round->packed_size;
}

static void await_packer(Stash *stash)
{
	if (stash->packer)
		keep(stash, g_thread_join(g_steal_pointer(&stash->packer)));
}

void stash_add(Stash *stash, GByteArray **round)
{
	GByteArray *full = *round;

	await_packer(stash);
	if (stash->size > STASH_BYTES_MAX)
		stash_give_up(stash);
	if (stash->overflowed || full->len == 0)
		return;

	*round = stash->spare ?: g_byte_array_new();
	stash->spare = full;
	stash->packer = g_thread_try_new("stash", pack, full, NULL);
	if (!stash->packer)
		keep(stash, pack(full));
}

void stash_take(Stash *stash, GByteArray *out)
{
	g_autofree struct round *round = g_queue_pop_head(&stash->rounds);

	if (!round)
		return;
	LZ4_decompress_safe(round->packed, (char *)put_space(out, round->size), round->packed_size,
			    round->size);
	stash->size -= round->packed_size;
}

void stash_give_up(Stash *stash)
{
	await_packer(stash);
	g_clear_pointer(&stash->spare, g_byte_array_unref);
	g_queue_clear_full(&stash->rounds, g_free);
	stash->size = 0;
	stash->overflowed = true;
}
