/* Gives checked access to the registers and the copy of the stack that a sample holds. */
#pragma once

#include "agent/unwind/architecture.h"
#include "shared/bytes.h"

struct registers {
	uint64_t known; /* a bit for each of values */
	uint64_t values[REGISTERS_MAX];
};

struct stack_copy {
	uint64_t address;
	struct span bytes;
	unsigned word_size;
};

static inline bool registers_get(const struct registers *registers, uint64_t number,
				 uint64_t *value)
{
	if (number >= REGISTERS_MAX || !(registers->known >> number & 1))
		return false;
	*value = registers->values[number];
	return true;
}

static inline void registers_set(struct registers *registers, unsigned number, uint64_t value)
{
	registers->known |= UINT64_C(1) << number;
	registers->values[number] = value;
}

static inline bool stack_copy_read(const struct stack_copy *stack, uint64_t address, uint64_t *word)
{
	uint64_t offset = address - stack->address;
	if (offset > stack->bytes.size || stack->bytes.size - offset < stack->word_size)
		return false;
	const uint8_t *at = stack->bytes.data + offset;
	*word = stack->word_size == sizeof(uint64_t) ? load_u64(at) : load_u32(at);
	return true;
}
