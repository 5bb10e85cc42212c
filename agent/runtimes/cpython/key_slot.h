/*
 * Finds where the C library keeps CPython's pthread key. It looks for a known thread's state in
 * that thread's control block, so it needs neither the key nor the library's version.
 */
#pragma once

#include "agent/runtimes/cpython/layout.h"
#include "agent/runtimes/memory.h"

/* runtime is the address of _PyRuntime. False while no thread has a state under a key. */
bool cpython_find_key_slot(const struct cpython_layout *layout, struct memory *memory,
			   uint64_t runtime, struct cpython_key_slot *slot);
