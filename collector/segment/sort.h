/* Sorting by a 64-bit key in linear time: segments sort millions of rows. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct keyed {
	uint64_t key;
	uint32_t item;
};

/* Stable. */
void sort_keyed(struct keyed *rows, size_t count);
