/*
 * Finds an isolate's weak list of scripts. A collected object stays in memory, and points to
 * whatever has taken the place of its parts. Only this list tells that a script is still alive.
 */
#pragma once

#include "agent/runtimes/v8/heap.h"

/*
 * The list of the isolate whose heap has the address, or 0 if no heap has it. *hint saves a search
 * in the next call, and may start as 0.
 */
uint64_t v8_script_list_find(const struct v8_heap *heap, uint64_t address, uint32_t *hint);

/* *hint is as above, for this script. */
bool v8_script_list_has(const struct v8_heap *heap, uint64_t list, uint64_t script, uint32_t *hint);
