/*
 * Finds the stored samples in which a CPU was idling: those of imports, and of agents that kept
 * them. They stay selected, but are no load. Thread-safe.
 */
#pragma once

#include "collector/query/plan.h"
#include "collector/query/tally.h"
#include "collector/segment/rollup.h"
#include "collector/symbols/symbols.h"

/* Whether the plan's event is, in this stream, a clock that still has its idle ticks. */
bool stream_may_idle(const struct plan_stream *stream, int event);

/* The idling among the stacks of one dictionary. */
typedef struct idling Idling;

/* *idling is NULL if the dictionary does not know the idle task. */
struct error *idling_new(Symbols *symbols, const struct dictionary *dictionary, Budget *budget,
			 Idling **idling);
void idling_free(Idling *idling);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Idling, idling_free)

/* For a sample of such an event. The block needs its stacks. */
bool idling_in_sample(Idling *idling, const struct block *block, const struct block_sample *sample);

/* Of a rollup: whether it has the idle task, and whether its rows leave open what is idling. */
bool idling_may_be_in_groups(const Idling *idling, const GArray *groups);
bool idling_needs_samples(Idling *idling, const GArray *groups, const GArray *rows);

/* For a rollup whose rows leave nothing open. */
struct sum idling_in_group(Idling *idling, const struct rollup_group *group,
			   const struct stack_sum *rows);

/* Sets idle_samples and idle_period. */
void idling_add_to_json(struct sum idling, json_t *object);
