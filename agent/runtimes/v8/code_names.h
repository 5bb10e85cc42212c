/*
 * Reads the names and lines for every position of a managed frame's code. It reads them all at
 * once, since the heap may have moved or the process ended when the next position is sampled.
 */
#pragma once

#include "agent/runtimes/v8/scripts.h"

typedef struct v8_code_names V8CodeNames;

/* NULL if the memory no longer holds that code, or only a part of it can be read. */
V8CodeNames *v8_code_names_read(const struct v8_heap *heap, V8Scripts *scripts,
				const struct managed_frame *frame, size_t *size);
void v8_code_names_free(V8CodeNames *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(V8CodeNames, v8_code_names_free)

/* As locate() in runtime.h. */
int v8_code_names_locate(const V8CodeNames *names, uint32_t position,
			 struct source_frame places[INLINED_FRAMES_MAX]);
