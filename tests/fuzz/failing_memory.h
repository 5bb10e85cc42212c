/* A process that ends while it is read. What a reader has by then must not pass for a result. */
#pragma once

#include "agent/runtimes/memory.h"

enum {
	SWEPT_READS_MAX = 200,
};

struct failing_memory {
	struct memory memory;
	struct memory *inner;
	size_t reads_left;
	bool failed;
};

static inline bool read_until_end(struct memory *memory, uint64_t address, void *out, size_t size)
{
	struct failing_memory *failing = (struct failing_memory *)memory;
	failing->failed |= !failing->reads_left--;
	return !failing->failed && memory_read(failing->inner, address, out, size);
}

/* By then the result is complete, and only its check is left. */
static inline void last_from_refresh(struct memory *memory)
{
	((struct failing_memory *)memory)->reads_left = SIZE_MAX;
}

static inline void end_at_refresh(struct memory *memory)
{
	((struct failing_memory *)memory)->reads_left = 0;
}

/* Ends the process before each read in turn, and then behind the cache of pages. */
static inline void sweep_failures(struct memory *memory,
				  bool (*succeeds)(struct memory *memory, const void *context),
				  const void *context)
{
	for (size_t reads = 0; reads < SWEPT_READS_MAX; reads++) {
		struct failing_memory failing = { { read_until_end, last_from_refresh },
						  memory,
						  reads };
		bool succeeded = succeeds(&failing.memory, context);
		if (!failing.failed)
			break;
		g_assert(!succeeded);
	}
	struct failing_memory cached = { { read_until_end, end_at_refresh }, memory, SIZE_MAX };
	g_assert(!succeeds(&cached.memory, context));
}
