#include "agent/runtimes/v8/script_list.h"

enum {
	/* The list is one of the isolate's roots, which lie this far before its Heap. */
	ROOT_DISTANCE_MIN = 32 << 10,
	ROOT_DISTANCE_MAX = 64 << 10,

	LIST_LENGTH = 16,
	LIST_DATA = 24,
	LIST_LENGTH_MAX = 1 << 22,
	PROBED_ELEMENTS = 256, /* not all of them can be cleared, since Node's own come first */
	SCANNED_AT_ONCE = 512,
};

static uint64_t heap_of_page(const struct v8_heap *heap, uint64_t address)
{
	uint64_t header = address - address % V8_PAGE_SIZE;
	if (heap->layout->page_metadata)
		header = memory_u64(heap->memory, header + heap->layout->page_metadata);
	return memory_u64(heap->memory, header + heap->layout->page_heap);
}

static uint32_t length_of(const struct v8_heap *heap, uint64_t list)
{
	return MIN((uint32_t)v8_field_smi(heap, list, LIST_LENGTH), LIST_LENGTH_MAX);
}

static uint64_t element_of(const struct v8_heap *heap, uint64_t list, uint32_t index)
{
	return v8_field(heap, list, LIST_DATA + 8 * (uint64_t)index) & ~(uint64_t)V8_WEAK_TAG;
}

static uint64_t script_list_at(const struct v8_heap *heap, uint64_t root)
{
	uint64_t list = memory_u64(heap->memory, root);
	if (v8_type(heap, list) != heap->layout->weak_list_type)
		return 0;
	for (uint32_t i = 0, count = MIN(length_of(heap, list), PROBED_ELEMENTS); i < count; i++)
		if (v8_type(heap, element_of(heap, list, i)) == heap->layout->script_type)
			return list;
	return 0;
}

uint64_t v8_script_list_find(const struct v8_heap *heap, uint64_t address, uint32_t *hint)
{
	uint64_t own_heap = heap_of_page(heap, address);
	if (!own_heap)
		return 0;
	uint64_t list = *hint ? script_list_at(heap, own_heap - *hint) : 0;
	for (uint32_t back = ROOT_DISTANCE_MIN; !list && back < ROOT_DISTANCE_MAX; back += 8) {
		list = script_list_at(heap, own_heap - back);
		*hint = list ? back : *hint;
	}
	return list;
}

bool v8_script_list_has(const struct v8_heap *heap, uint64_t list, uint64_t script, uint32_t *hint)
{
	uint32_t end = length_of(heap, list);
	if (*hint < end && element_of(heap, list, *hint) == script)
		return true;
	/* New scripts are at the end. */
	while (end > 0) {
		uint64_t elements[SCANNED_AT_ONCE] = { 0 };
		uint32_t count = MIN(end, SCANNED_AT_ONCE);
		end -= count;
		if (!memory_read(heap->memory, list - V8_HEAP_TAG + LIST_DATA + 8 * (uint64_t)end,
				 elements, count * sizeof(*elements)))
			return false;
		for (uint32_t i = 0; i < count; i++) {
			if (elements[i] == (script | V8_WEAK_TAG)) {
				*hint = end + i;
				return true;
			}
		}
	}
	return false;
}
