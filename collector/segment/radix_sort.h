/* Sorts by a 64-bit key in linear time, since segments have millions of rows. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct sort_entry {
	uint64_t key;
	uint32_t item;
};

/* Stable. */
void radix_sort(struct sort_entry *rows, size_t count);
