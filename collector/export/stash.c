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

void stash_add(Stash *stash, struct span round)
{
	if (stash->overflowed || round.size == 0)
		return;

	int room = LZ4_compressBound((int)round.size);
	g_autofree struct round *kept = g_malloc(sizeof(*kept) + room);
	kept->size = (int)round.size;
	kept->packed_size = LZ4_compress_fast((const char *)round.data, kept->packed, kept->size,
					      room, ACCELERATION);
	g_queue_push_tail(&stash->rounds, g_memdup2(kept, sizeof(*kept) + kept->packed_size));
	stash->size += kept->packed_size;
	if (stash->size > STASH_BYTES_MAX)
		stash_give_up(stash);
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
	g_queue_clear_full(&stash->rounds, g_free);
	stash->size = 0;
	stash->overflowed = true;
}
