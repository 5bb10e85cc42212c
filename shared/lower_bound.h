/* Finds the position of a key in a sorted array by binary search, as C++'s lower_bound does. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The index of the first item that is not before key, or the array's length. */
static inline unsigned lower_bound(const GArray *array, size_t item_size, const void *key,
				   bool (*is_before)(const void *item, const void *key))
{
	unsigned low = 0;

	for (unsigned high = array->len; low < high;) {
		unsigned middle = low + (high - low) / 2;

		if (is_before(array->data + middle * item_size, key))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}
