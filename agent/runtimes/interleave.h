/* Puts a sample's managed frames among its native ones, where their anchors say. */
#pragma once

#include "agent/runtimes/frame_cache.h"

void append_native_frames(GByteArray *callchain, const struct native_frame *frames, size_t count);

/*
 * Appends the addresses of all frames, the innermost first, and stops soon after STACK_DEPTH_MAX.
 * places has an entry for each managed frame. With on_stack, the managed frames were found by
 * unwinding, so the native frame of a hidden one is hidden too.
 */
void interleave_frames(const struct sampled_frames *frames, const struct frame_places *places,
		       bool on_stack, GByteArray *callchain);
