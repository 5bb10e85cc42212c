/*
 * Reads a profiled process's memory, and never writes it. The process chooses what is there, and
 * changes it at any time, so every size, count and link that is read needs a bound.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	MEMORY_READ_MAX = 1 << 20, /* of one read */
};

/* Tests and fuzz targets make their own. */
struct memory {
	/* All or nothing. Once the call's time is up or the process has ended, every read fails. */
	bool (*read)(struct memory *memory, uint64_t address, void *out, size_t size);
	void (*refresh)(struct memory *memory); /* NULL if reads are not cached */
};

/* A call reads each page once. After this it sees what has changed, as a final check needs to. */
static inline void memory_refresh(struct memory *memory)
{
	if (memory->refresh)
		memory->refresh(memory);
}

static inline bool memory_read(struct memory *memory, uint64_t address, void *out, size_t size)
{
	return size <= MEMORY_READ_MAX && (size == 0 || memory->read(memory, address, out, size));
}

/* These give 0 for what cannot be read. */
uint64_t memory_u64(struct memory *memory, uint64_t address);
uint32_t memory_u32(struct memory *memory, uint64_t address);
uint16_t memory_u16(struct memory *memory, uint64_t address);
uint8_t memory_u8(struct memory *memory, uint64_t address);

/* A copy with a zero after it, or NULL. The caller frees it. */
void *memory_dup(struct memory *memory, uint64_t address, size_t size);

/* The same for text that ends in a zero within limit bytes. */
char *memory_string(struct memory *memory, uint64_t address, size_t limit);
