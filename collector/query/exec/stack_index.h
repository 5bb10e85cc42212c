/*
 * Lists one dictionary's stacks in preorder, each with its location and whether a caller has that
 * location too. A stack is named once, on first use. Any set of stacks can then be summed by
 * location in one sweep that builds no tree, which is what makes a thousand groups cheap.
 * Thread-safe.
 */
#pragma once

#include "collector/query/exec/location_sums.h"
#include "collector/query/exec/symbolizer.h"

enum {
	/* A larger tree goes to its consumer in parts. */
	TREE_PART_NODES = 1 << 14
};

/* A stack that has samples in the current group. */
struct leaf {
	struct sum sum;
	uint32_t stack;
};

/* The most that an index takes while it is built. */
size_t stack_index_memory(const struct dictionary *dictionary);

/* Each frame must have exactly one location: none is hidden, and none has inlined functions. */
StackIndex *stack_index_new(const struct dictionary *dictionary, FrameNames *names);
void stack_index_free(StackIndex *index);

/* Here and below, no two leaves have the same stack. */
struct error *stack_index_sum(StackIndex *index, enum total_kind kind, const struct leaf *leaves,
			      uint32_t count, LocationSums *sums);

/* Gives the leaves' call tree to take, in parts that each have the callers that they need. */
typedef struct error *tree_handler(void *context, const struct tree_node *nodes, size_t count);
struct error *stack_index_list(const StackIndex *index, const struct leaf *leaves, uint32_t count,
			       tree_handler *take, void *context);
