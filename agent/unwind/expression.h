/*
 * Evaluates the DWARF expressions of PLTs, signal frames, realigned stacks and hand-written
 * assembly.
 */
#pragma once

#include "agent/unwind/registers.h"

/*
 * first, unless NULL, is on the expression's stack at the start. False if it needs what the sample
 * lacks, or an operation that is left out: without branches, every expression ends.
 */
bool expression_evaluate(struct span expression, const uint64_t *first,
			 const struct registers *registers, const struct stack_copy *stack,
			 uint64_t *result);

/* The register that the first operation reads, or NO_REGISTER. */
unsigned expression_first_register(struct span expression);
