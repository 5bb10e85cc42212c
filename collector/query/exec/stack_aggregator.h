/*
 * Sums one worker's samples by group and stack, and turns each group's stacks into call trees of
 * named frames, or into sums by location. A stack is thus walked and symbolized once for a group,
 * however many hosts and samples have it.
 */
#pragma once

#include "collector/query/exec/location_sums.h"
#include "collector/query/exec/symbolizer.h"
#include "collector/segment/rollup.h"

/* Takes some of a group's samples at a time. Several threads call it at once. */
struct tree_consumer {
	struct error *(*take)(void *context, uint32_t group, const struct tree_node *nodes,
			      size_t count);
	void *context;
	/* Optional. Once it has returned false for a group, it must do so for the whole scan. */
	bool (*wants)(void *context, uint32_t group);
	/* In place of take, for a consumer that needs no more than this. It may change sums. */
	struct error *(*take_sums)(void *context, uint32_t group, LocationSums *sums);
	enum total_kind total_kind;
	/*
	 * Waits go without the scheduler's frames, and their self time goes to the program's own
	 * function. With take, they come to take_waits, where owners has for each node with samples
	 * the index of that function's node.
	 */
	bool trims_waits;
	struct error *(*take_waits)(void *context, uint32_t group, const struct tree_node *nodes,
				    const uint32_t *owners, size_t count);
};

typedef struct stack_aggregator StackAggregator;

/* The aggregator is full when it holds about max_bytes of sums. */
StackAggregator *stack_aggregator_new(const struct tree_consumer *consumer, Budget *budget,
				      size_t max_bytes);
void stack_aggregator_free(StackAggregator *aggregator);

/* Sets the dictionary of the stacks that follow. Flush before changing it. */
void stack_aggregator_start(StackAggregator *aggregator, const struct dictionary *dictionary,
			    FrameNames *names);

/* The caller need not read the stacks of a group that is not wanted. */
bool stack_aggregator_wants(const StackAggregator *aggregator, uint32_t group);

/* Where to add the sums of waits. The aggregator flushes and frees it. */
StackAggregator *stack_aggregator_for_waits(StackAggregator *aggregator);

/* Returns room for count sums of the group. The caller fills it before the next call. */
struct stack_sum *stack_aggregator_add(StackAggregator *aggregator, uint32_t group, size_t count);

/* Flushing hands the sums to the consumer. */
struct error *stack_aggregator_flush_if_full(StackAggregator *aggregator);
struct error *stack_aggregator_flush(StackAggregator *aggregator);
