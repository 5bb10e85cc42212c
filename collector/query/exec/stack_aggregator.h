/*
 * Sums one worker's samples by group and stack, and turns each group's stacks into call trees of
 * named frames. A stack is thus walked and symbolized once, however many hosts and samples have it.
 */
#pragma once

#include "collector/query/exec/symbolizer.h"
#include "collector/query/exec/totals.h"
#include "collector/segment/rollup.h"

/* A node of a call tree. A tree is an array of these in preorder. */
struct tree_node {
	uint32_t location;
	uint32_t depth;  /* 0 for a root */
	struct sum self; /* of the samples whose leaf it is */
};

/* Takes a tree of some of a group's samples. Several threads call it at once. */
struct tree_consumer {
	struct error *(*take)(void *context, uint32_t group, const struct tree_node *nodes,
			      size_t count);
	void *context;
	/* Optional. No trees are built for a group for which it returns false. */
	bool (*wants)(void *context, uint32_t group);
};

typedef struct stack_aggregator StackAggregator;

/* The aggregator is full when it holds about max_bytes of sums. */
StackAggregator *stack_aggregator_new(const struct tree_consumer *consumer, Budget *budget,
				      size_t max_bytes);
void stack_aggregator_free(StackAggregator *aggregator);

/* Sets the dictionary of the stacks that follow. Flush before changing it. */
void stack_aggregator_start(StackAggregator *aggregator, const struct dictionary *dictionary,
			    FrameNames *names);

/* Returns room for count sums of the group. The caller fills it before the next call. */
struct stack_sum *stack_aggregator_add(StackAggregator *aggregator, uint32_t group, size_t count);

/* Flushing hands the sums to the consumer, as trees. */
struct error *stack_aggregator_flush_if_full(StackAggregator *aggregator);
struct error *stack_aggregator_flush(StackAggregator *aggregator);
