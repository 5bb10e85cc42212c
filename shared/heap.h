/* A binary min-heap for k-way merges. It is all inline, since a merge uses it for every record. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct heap_entry {
	uint64_t key;
	uint64_t tie_break; /* of two entries with one key, the one with the lower comes first */
	void *item;
};

/* A zeroed heap is empty. It does not own the items. */
typedef struct heap {
	struct heap_entry *entries;
	size_t count, capacity;
} Heap;

static inline void heap_clear(Heap *heap)
{
	g_free(heap->entries);
	*heap = (Heap){ 0 };
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Heap, heap_clear)

/* Keys made with this sort as the signed values do. */
static inline uint64_t heap_signed_key(int64_t value)
{
	return (uint64_t)value ^ (UINT64_C(1) << 63);
}

static inline bool heap_precedes(const struct heap_entry *a, const struct heap_entry *b)
{
	return a->key != b->key ? a->key < b->key : a->tie_break < b->tie_break;
}

static inline void heap_push(Heap *heap, struct heap_entry entry)
{
	if (heap->count == heap->capacity) {
		heap->capacity = MAX(16, 2 * heap->capacity);
		heap->entries = g_renew(struct heap_entry, heap->entries, heap->capacity);
	}
	size_t at = heap->count++;
	for (; at > 0 && heap_precedes(&entry, &heap->entries[(at - 1) / 2]); at = (at - 1) / 2)
		heap->entries[at] = heap->entries[(at - 1) / 2];
	heap->entries[at] = entry;
}

/* The least entry. This and the functions below need a heap that is not empty. */
static inline struct heap_entry heap_top(const Heap *heap)
{
	return heap->entries[0];
}

/* Does the work of a pop and a push in one pass. */
static inline void heap_replace_top(Heap *heap, struct heap_entry entry)
{
	struct heap_entry *entries = heap->entries;
	size_t count = heap->count, at = 0;
	for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
		child += child + 1 < count && heap_precedes(&entries[child + 1], &entries[child]);
		if (!heap_precedes(&entries[child], &entry))
			break;
		entries[at] = entries[child];
	}
	entries[at] = entry;
}

static inline void heap_pop(Heap *heap)
{
	heap->count--;
	heap_replace_top(heap, heap->entries[heap->count]);
}
