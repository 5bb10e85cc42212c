#include "collector/store/allocator.h"

#include <glib.h>
#include <malloc.h>

enum {
	MEMORY_PER_ARENA = 96 << 20,
	/*
	 * By default the 8 MiB buffers of ingest stay below the threshold, or it is a third slower.
	 */
	MEMORY_PER_THRESHOLD = 32,
	SCARCE_MEMORY_PER_THRESHOLD = 512,
	THRESHOLD_MIN = 128 << 10,
	THRESHOLD_MAX = 32 << 20, /* glibc's */
};

static uint64_t memory_limit;

/*
 * By default glibc has 8 arenas for each core, and once large blocks have been freed, each keeps up
 * to 64 MiB that no other can use.
 */
void allocator_limit(uint64_t memory)
{
	uint64_t arenas = MIN(g_get_num_processors(), memory / MEMORY_PER_ARENA);

	memory_limit = memory;
	mallopt(M_ARENA_MAX, (int)MAX(arenas, 2));
	allocator_set_scarce(false);
}

/* A block above the threshold is a mapping of its own, which ends when the block is freed. */
void allocator_set_scarce(bool scarce)
{
	uint64_t share =
		memory_limit / (scarce ? SCARCE_MEMORY_PER_THRESHOLD : MEMORY_PER_THRESHOLD);
	int threshold = (int)CLAMP(share, THRESHOLD_MIN, THRESHOLD_MAX);

	if (!memory_limit)
		return;
	mallopt(M_MMAP_THRESHOLD, threshold);
	mallopt(M_TRIM_THRESHOLD, 2 * threshold);
}
