#include "agent/runtimes/memory.h"

#include <string.h>

enum {
	STRING_PIECE = 256, /* divides every page size, so no piece reaches into an unmapped page */
};

/* Agents run on little-endian machines only. */
static uint64_t read_number(struct memory *memory, uint64_t address, size_t size)
{
	uint64_t value = 0;
	return memory_read(memory, address, &value, size) ? value : 0;
}

uint64_t memory_u64(struct memory *memory, uint64_t address)
{
	return read_number(memory, address, sizeof(uint64_t));
}

uint32_t memory_u32(struct memory *memory, uint64_t address)
{
	return read_number(memory, address, sizeof(uint32_t));
}

uint16_t memory_u16(struct memory *memory, uint64_t address)
{
	return read_number(memory, address, sizeof(uint16_t));
}

uint8_t memory_u8(struct memory *memory, uint64_t address)
{
	return read_number(memory, address, sizeof(uint8_t));
}

void *memory_dup(struct memory *memory, uint64_t address, size_t size)
{
	if (size > MEMORY_READ_MAX)
		return NULL;
	g_autofree char *copy = g_malloc(size + 1);
	copy[size] = '\0';
	return memory_read(memory, address, copy, size) ? g_steal_pointer(&copy) : NULL;
}

char *memory_string(struct memory *memory, uint64_t address, size_t limit)
{
	g_autoptr(GString) text = g_string_new(NULL);
	while (text->len < limit) {
		char piece[STRING_PIECE];
		uint64_t at = address + text->len;
		size_t size = MIN(STRING_PIECE - at % STRING_PIECE, limit - text->len);
		if (!memory_read(memory, at, piece, size))
			return NULL;
		size_t length = strnlen(piece, size);
		g_string_append_len(text, piece, (gssize)length);
		if (length < size)
			return g_string_free(g_steal_pointer(&text), false);
	}
	return NULL;
}
