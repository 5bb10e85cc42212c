#include "collector/segment/interner.h"

#include <stdbool.h>

enum {
	FIRST_SLOTS = 64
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

void interner_reset(struct interner *interner)
{
	g_array_set_size(interner->items, 0);
	g_clear_pointer(&interner->slots, g_free);
	interner->mask = 0;
}

size_t interner_memory(const struct interner *interner)
{
	return (size_t)interner->items->len * g_array_get_element_size(interner->items) +
	       interner->mask * sizeof(uint32_t);
}

void interner_grow(struct interner *interner)
{
	size_t size = g_array_get_element_size(interner->items);
	size_t slots = FIRST_SLOTS;

	while (slots < (size_t)interner->items->len * 3)
		slots *= 2;
	g_free(interner->slots);
	interner->slots = g_new0(uint32_t, slots);
	interner->mask = slots - 1;
	for (uint32_t i = 0; i < interner->items->len; i++) {
		uint32_t at = interner_hash(interner->items->data + i * size, size);
		while (interner->slots[at & interner->mask])
			at++;
		interner->slots[at & interner->mask] = i + 1;
	}
}
