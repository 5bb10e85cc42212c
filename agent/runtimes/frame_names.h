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

typedef struct frame_names FrameNames;

FrameNames *frame_names_new(SourceNames *names);
void frame_names_free(FrameNames *names);

/* Call it when the serials of processes start anew. */
void frame_names_clear(FrameNames *names);

/*
 * Has an entry for each frame, valid until the next call. A frame without a name gets the address
 * that its language has for those.
 */
const struct frame_places *frame_names_find(FrameNames *names, Attachment *attachment,
					    const struct process *process,
					    const struct managed_frame *frames, size_t count);

/* How many frames have had no name. */
uint64_t frame_names_unnamed(const FrameNames *names);
