/*
 * Numbers fixed-size items from 0, in order of first appearance. Compaction does this for every
 * frame of every sample, where a GHashTable's calls and allocations would cost most of its time.
 * Items compare as memory, so their types have no padding.
 */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <string.h>

struct interner {
	GArray *items;   /* may also be filled directly, before the first interner_add() */
	uint32_t *slots; /* index + 1, or 0 */
	uint32_t mask;
};

struct interner interner_new(size_t item_size);
void interner_clear(struct interner *interner);

/* Forgets every item. */
void interner_reset(struct interner *interner);

size_t interner_memory(const struct interner *interner);
void interner_grow(struct interner *interner);

static inline uint32_t interner_hash(const void *item, size_t size)
{
	uint64_t hash = 0;

	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word = 0;
		memcpy(&word, (const char *)item + at, MIN(sizeof(word), size - at));

		unsigned __int128 product =
			(unsigned __int128)(hash ^ word ^ 0x2d358dccaa6c78a5) * 0x9e3779b97f4a7c15;
		hash = (uint64_t)product ^ (uint64_t)(product >> 64);
	}
	return (uint32_t)(hash ^ hash >> 32);
}

static inline __attribute__((always_inline)) uint32_t
interner_add_sized(struct interner *interner, const void *item, size_t size)
{
	if (G_UNLIKELY(interner->items->len >= interner->mask / 2))
		interner_grow(interner);
	for (uint32_t at = interner_hash(item, size);; at++) {
		uint32_t *slot = &interner->slots[at & interner->mask];
		if (!*slot) {
			g_array_append_vals(interner->items, item, 1);
			*slot = interner->items->len;
			return *slot - 1;
		}
		if (memcmp(interner->items->data + (*slot - 1) * size, item, size) == 0)
			return *slot - 1;
	}
}

/* The number of *item; it is new if that is the count before the call. */
#define interner_add(interner, item) interner_add_sized(interner, item, sizeof(*(item)))

#define interner_count(interner) ((interner)->items->len)
#define interner_at(interner, type, index) (&g_array_index((interner)->items, type, index))

typedef struct interner Interner;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Interner, interner_clear)
