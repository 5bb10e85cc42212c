/*
 * Numbers fixed-size items from 0, in order of first appearance. Compaction does this for every
 * frame of every sample, where a GHashTable's calls and allocations would cost most of its time.
 * Items compare as memory, so their types have no padding; their size is a multiple of 4.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct interner {
	GArray *items; /* may also be filled directly, before the first interner_add() */
	/* 0, or an item's number + 1 under mask and, to spare comparisons, its hash above. */
	uint32_t *slots;
	uint32_t mask;
	uint32_t free_slots; /* how many more slots may be taken */
	/* Unless NULL, tells the items that the owner finds by itself: they take no slot. */
	bool (*is_unlisted)(const void *item, uint32_t number);
};

struct interner interner_new(size_t item_size);
void interner_clear(struct interner *interner);

/* Frees the hash table, which the next interner_add() builds again. */
void interner_drop_slots(struct interner *interner);

/* Forgets every item. */
void interner_reset(struct interner *interner);

/* Forgets every item, and returns so many unset ones for the caller to fill. */
void *interner_replace_items(struct interner *interner, uint32_t count);

size_t interner_memory(const struct interner *interner);
void interner_grow(struct interner *interner);

static inline uint32_t interner_hash(const void *item, size_t size)
{
	uint64_t hash = 0;

	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word = 0;
		if (size - at >= sizeof(word))
			memcpy(&word, (const char *)item + at, sizeof(word));
		else
			memcpy(&word, (const char *)item + at, sizeof(uint32_t));

		unsigned __int128 product =
			(unsigned __int128)(hash ^ word ^ 0x2d358dccaa6c78a5) * 0x9e3779b97f4a7c15;
		hash = (uint64_t)product ^ (uint64_t)(product >> 64);
	}
	return (uint32_t)(hash ^ hash >> 32);
}

static inline __attribute__((always_inline)) uint32_t
interner_add_sized(struct interner *interner, const void *item, size_t size)
{
	uint32_t hash = interner_hash(item, size);

	if (G_UNLIKELY(interner->free_slots == 0))
		interner_grow(interner);
	for (uint32_t mask = interner->mask, at = hash;; at++) {
		uint32_t slot = interner->slots[at & mask];
		if (!slot) {
			g_array_append_vals(interner->items, item, 1);
			interner->slots[at & mask] = (hash & ~mask) | interner->items->len;
			interner->free_slots--;
			return interner->items->len - 1;
		}

		uint32_t number = (slot & mask) - 1;
		if (((slot ^ hash) & ~mask) == 0 &&
		    memcmp(interner->items->data + number * size, item, size) == 0)
			return number;
	}
}

/* Adds an item for which is_unlisted holds. */
static inline uint32_t interner_add_unlisted(struct interner *interner, const void *item)
{
	/* Its number must fit under the mask all the same. */
	interner->free_slots -= interner->free_slots > 0;
	return g_array_append_vals(interner->items, item, 1)->len - 1;
}

/* Starts to fetch what interner_add() will look at first. */
static inline void interner_prefetch(const struct interner *interner, const void *item, size_t size)
{
	if (interner->slots)
		__builtin_prefetch(&interner->slots[interner_hash(item, size) & interner->mask]);
}

/* Some time after that, starts to fetch the item that it will most likely compare. */
static inline void interner_prefetch_item(const struct interner *interner, const void *item,
					  size_t size)
{
	uint32_t slot =
		interner->slots ? interner->slots[interner_hash(item, size) & interner->mask] : 0;

	if (slot)
		__builtin_prefetch(interner->items->data + ((slot & interner->mask) - 1) * size);
}

/* The number of *item; it is new if that is the count before the call. */
#define interner_add(interner, item) interner_add_sized(interner, item, sizeof(*(item)))

#define interner_count(interner) ((interner)->items->len)
#define interner_at(interner, type, index) (&g_array_index((interner)->items, type, index))

typedef struct interner Interner;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Interner, interner_clear)
