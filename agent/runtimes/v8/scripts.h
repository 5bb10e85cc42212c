/*
 * Gives a script's file and lines. V8 keeps positions as offsets in the source, so this counts the
 * line ends of the source in the process's memory, once for each script.
 */
#pragma once

#include "agent/runtimes/v8/heap.h"

typedef struct v8_scripts V8Scripts;
typedef struct v8_script V8Script;

V8Scripts *v8_scripts_new(void);
void v8_scripts_free(V8Scripts *scripts);

/* Forgets the scripts if they take too much memory. That ends the life of each V8Script. */
void v8_scripts_trim(V8Scripts *scripts);

/* Whether the address is in the heap of an isolate. */
bool v8_scripts_is_in_heap(V8Scripts *scripts, const struct v8_heap *heap, uint64_t address);

/* NULL for what is no script, has been collected, or cannot be read. */
V8Script *v8_scripts_find(V8Scripts *scripts, const struct v8_heap *heap, uint64_t object);

/* NULL for code of `eval` and the like. */
const char *v8_script_file(const V8Script *script);

/* 0 if it is unknown. */
uint32_t v8_script_line(V8Script *script, const struct v8_heap *heap, int32_t position);
