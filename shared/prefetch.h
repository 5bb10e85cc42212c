/*
 * Prefetches memory, since stacks and their unwind rules have mostly left the cache by the time
 * they are read.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
	CACHE_LINE = 64
};

/* Only a hint, so the address need not be valid. */
static inline void prefetch(const void *base, size_t offset)
{
	__builtin_prefetch((const uint8_t *)base + offset);
	__asm__ volatile(""); /* or gcc finds that a caller does nothing, and drops it */
}
