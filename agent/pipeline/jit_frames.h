/*
 * The stage before the cutter. Ahead of each sample with frames in JIT code, it maps that memory
 * so that each frame's module and offset mean the function that was there at the sample's time.
 */
#pragma once

#include "agent/pipeline/item.h"
#include "agent/symbols/jit/jit.h"

typedef struct jit_frames JitFrames;

/* machine follows what next is given. */
JitFrames *jit_frames_new(Jit *jit, Machine *machine, struct sink next);
void jit_frames_free(JitFrames *frames);

/* The stage's struct sink function. */
struct error *jit_frames_take(void *stage, const struct item *item);
