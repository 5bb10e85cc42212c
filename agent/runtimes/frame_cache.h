/*
 * Turns managed frames into the addresses of their places in the source. It caches them, so that a
 * process's memory is read only for code that is new.
 */
#pragma once

#include "agent/runtimes/attachment.h"
#include "agent/runtimes/source_names.h"

/* What one managed frame stands for, the innermost inlined function first. */
struct frame_places {
	const uint64_t *addresses;
	uint32_t count;
};

typedef struct frame_cache FrameCache;

FrameCache *frame_cache_new(SourceNames *names);
void frame_cache_free(FrameCache *cache);

/* Call it when the serials of processes start anew. */
void frame_cache_clear(FrameCache *cache);

/*
 * Has an entry for each frame, valid until the next call. A frame without a name gets the address
 * that its language has for those.
 */
const struct frame_places *frame_cache_find(FrameCache *cache, Attachment *attachment,
					    const struct process *process,
					    const struct managed_frame *frames, size_t count);

/* How many frames have had no name. */
uint64_t frame_cache_unnamed(const FrameCache *cache);
