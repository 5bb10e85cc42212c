/*
 * Tells from their stacks in which stored samples a CPU was idle. Imports have such samples, and so
 * do agents that kept them. They stay selected, but timelines do not count them as load.
 * Thread-safe.
 */
#pragma once

#include "collector/query/exec/totals.h"
#include "collector/query/plan.h"
#include "collector/segment/rollup.h"
#include "collector/symbols/symbols.h"

/* Whether the plan's event is, in this stream, a clock that still has its idle ticks. */
bool stream_may_idle(const struct plan_stream *stream, int event);

/* Classifies the stacks of one dictionary. */
typedef struct idle_classifier IdleClassifier;

/* *classifier is NULL if the dictionary does not know the idle task. */
struct error *idle_classifier_new(Symbols *symbols, const struct dictionary *dictionary,
				  Budget *budget, IdleClassifier **classifier);
void idle_classifier_free(IdleClassifier *classifier);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IdleClassifier, idle_classifier_free)

/* For an event that passes stream_may_idle(). The block must have been read with its stacks. */
bool idle_classifier_is_idle(IdleClassifier *classifier, const struct block *block,
			     const struct block_sample *sample);

/* Whether a rollup has the idle task, and whether classifying it takes more than its rows. */
bool idle_classifier_has_idle_task(const IdleClassifier *classifier, const GArray *groups);
bool idle_classifier_needs_samples(IdleClassifier *classifier, const GArray *groups,
				   const GArray *rows);

/* Where a stack's names do not tell, a piece's group says what its samples did. */
bool idle_classifier_is_idle_sum(IdleClassifier *classifier, const struct rollup_group *group,
				 uint32_t stack);

/* The idle part of a group of a rollup, in the same way. */
struct sum idle_classifier_sum_group(IdleClassifier *classifier, const struct rollup_group *group,
				     const struct stack_sum *rows);
