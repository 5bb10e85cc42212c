/*
 * Turns the callchains of a chunk's samples into a dictionary's stacks. Each address becomes a
 * frame: a module and an offset in it.
 */
#pragma once

#include "collector/segment/block.h"
#include "shared/perf/machine.h"
#include "shared/perf/sample.h"

typedef struct stack_encoder StackEncoder;

StackEncoder *stack_encoder_new(struct dictionary *dictionary);
void stack_encoder_free(StackEncoder *encoder);

/* The next samples are those of another chunk, whose processes machine follows. */
void stack_encoder_start(StackEncoder *encoder, Machine *machine, struct block *block);

/*
 * Gives the stack of the sample that has this number in the block, and adds to the block the module
 * loads and unmapped addresses from which the callchain can be rebuilt. The samples' bytes must
 * stay in place until the next chunk starts.
 */
uint32_t stack_encoder_add(StackEncoder *encoder, struct process *process,
			   const struct sample *sample, uint32_t number);
