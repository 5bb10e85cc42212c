#include "collector/segment/interner.h"

#include <sys/mman.h>

enum {
	FIRST_SLOTS = 64,
	HUGE_PAGE_SIZE = 2 << 20,
	PREFETCH_DISTANCE = 16
};

struct interner interner_new(size_t item_size)
{
	return (struct interner){ .items = g_array_new(false, false, item_size) };
}

void interner_clear(struct interner *interner)
{
	g_clear_pointer(&interner->items, g_array_unref);
	g_clear_pointer(&interner->slots, g_free);
}

void interner_drop_slots(struct interner *interner)
{
	g_clear_pointer(&interner->slots, g_free);
	interner->mask = interner->free_slots = 0;
}

void interner_reset(struct interner *interner)
{
	g_array_set_size(interner->items, 0);
	interner_drop_slots(interner);
}

size_t interner_memory(const struct interner *interner)
{
	return (size_t)interner->items->len * g_array_get_element_size(interner->items) +
	       interner->mask * sizeof(uint32_t);
}

/* Tables are read at random, where small pages miss the TLB nearly every time. */
static void prefer_huge_pages(char *start, size_t size)
{
	size_t skipped = -(uintptr_t)start % HUGE_PAGE_SIZE;

	if (size >= skipped + HUGE_PAGE_SIZE)
		madvise(start + skipped, (size - skipped) / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE,
			MADV_HUGEPAGE);
}

void *interner_replace_items(struct interner *interner, uint32_t count)
{
	interner_reset(interner);

	GArray *items = g_array_set_size(interner->items, count);
	prefer_huge_pages(items->data, (size_t)count * g_array_get_element_size(items));
	return items->data;
}

void interner_grow(struct interner *interner)
{
	GArray *items = interner->items;
	size_t size = g_array_get_element_size(items);
	uint32_t count = items->len;
	size_t slots = FIRST_SLOTS;

	while (slots < (size_t)count * 2)
		slots *= 2;
	g_free(interner->slots);
	interner->slots = g_new0(uint32_t, slots);
	interner->mask = slots - 1;
	interner->free_slots = slots / 4 * 3 - count;
	prefer_huge_pages((char *)interner->slots, slots * sizeof(uint32_t));
	g_array_set_size(g_array_set_size(items, count + interner->free_slots), count);
	prefer_huge_pages(items->data, (count + interner->free_slots) * size);

	for (uint32_t i = 0; i < count; i++) {
		if (i + PREFETCH_DISTANCE < count)
			interner_prefetch(interner, items->data + (i + PREFETCH_DISTANCE) * size,
					  size);
		if (interner->is_unlisted && interner->is_unlisted(items->data + i * size, i))
			continue;

		uint32_t hash = interner_hash(items->data + i * size, size);
		uint32_t at = hash;
		while (interner->slots[at & interner->mask])
			at++;
		interner->slots[at & interner->mask] = (hash & ~interner->mask) | (i + 1);
	}
}
