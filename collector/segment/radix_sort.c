#include "collector/segment/radix_sort.h"

#include <glib.h>
#include <string.h>

enum {
	DIGIT_BITS = 11,
	DIGITS = 1 << DIGIT_BITS
};

static void distribute(const struct sort_entry *from, struct sort_entry *to, size_t count,
		       unsigned shift)
{
	uint32_t starts[DIGITS] = { 0 };
	uint32_t total = 0;

	for (size_t i = 0; i < count; i++)
		starts[(from[i].key >> shift) % DIGITS]++;
	for (size_t digit = 0; digit < DIGITS; digit++) {
		total += starts[digit];
		starts[digit] = total - starts[digit];
	}
	for (size_t i = 0; i < count; i++)
		to[starts[(from[i].key >> shift) % DIGITS]++] = from[i];
}

void radix_sort(struct sort_entry *rows, size_t count)
{
	g_autofree struct sort_entry *spare = g_new(struct sort_entry, count);
	struct sort_entry *from = rows;
	uint64_t differing = 0;

	for (size_t i = 1; i < count; i++)
		differing |= rows[i].key ^ rows[0].key;
	while (differing) {
		unsigned shift = __builtin_ctzll(differing);
		struct sort_entry *to = from == rows ? spare : rows;

		distribute(from, to, count, shift);
		from = to;
		differing &= ~((uint64_t)(DIGITS - 1) << shift);
	}
	if (from != rows)
		memcpy(rows, from, count * sizeof(*rows));
}
