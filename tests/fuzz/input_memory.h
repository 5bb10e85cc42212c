/* A fuzzer's input as a process's memory, from address 0. */
#pragma once

#include "agent/runtimes/memory.h"
#include "shared/bytes.h"

struct input_memory {
	struct memory memory;
	struct span bytes;
};

static inline bool read_input(struct memory *memory, uint64_t address, void *out, size_t size)
{
	struct span bytes = ((struct input_memory *)memory)->bytes;
	if (address > bytes.size || size > bytes.size - address)
		return false;
	memcpy(out, bytes.data + address, size);
	return true;
}
