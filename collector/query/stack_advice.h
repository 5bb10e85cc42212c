/* Says why stacks are cut or frames have no name, and what cures it. */
#pragma once

#include "shared/json.h"
#include "shared/perf/stack_cut.h"

/* The samples whose stacks are cut for one cause. */
struct cut_summary {
	uint64_t samples;
	const char *command; /* the one with most of them */
	uint64_t command_samples;
};

/* If many of the selected samples are cut, adds a warning for each of the main causes. */
void stack_advice_warn_of_cuts(const struct cut_summary summaries[CUT_CAUSE_COUNT],
			       uint64_t selected_samples, GPtrArray *warnings);

/* Why a frame has no name. */
enum unnamed_cause {
	FRAME_IS_NAMED,
	UNNAMED_NO_MAPPING,
	UNNAMED_NO_ID,
	UNNAMED_NO_SYMBOL_FILE,
	UNNAMED_NO_SYMBOL,
	UNNAMED_JIT_CODE,    /* generated code that its runtime has not named */
	UNNAMED_UNREADABLE,  /* a managed function whose name the agent could not read */
	UNNAMED_NOT_ARRIVED, /* a managed function whose name is still to come */
	UNNAMED_CAUSE_COUNT,
};

/* As the API spells it. */
const char *unnamed_cause_name(enum unnamed_cause cause);

/* stacks is that member of the status of the host's agent, or NULL. The caller frees the text. */
char *stack_advice_for_unnamed(enum unnamed_cause cause, json_t *stacks);
