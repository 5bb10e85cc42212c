/*
 * Tells what the stack of a wait means: why the thread waited, whether it only waited for work, and
 * which function did. A stack is read once, on first use. Thread-safe.
 */
#pragma once

#include "collector/query/exec/symbolizer.h"
#include "collector/query/wait_reasons.h"
#include "shared/perf/wait.h"

struct wait_meaning {
	enum wait_reason reason;
	bool idle;               /* a wait for work, which idle=0 leaves out */
	bool lacks_kernel_names; /* and that is why its reason is REASON_OTHER */
	/* These are the stack itself or one of its callers. */
	uint32_t shown_stack; /* without the scheduler's and the tracer's frames */
	uint32_t own_stack;   /* it ends in the program's own function */
};

/* names is a run set's. state is misc_wait_state() of the sample, or a rollup group's. */
struct error *wait_stack_classify(FrameNames *names, uint32_t stack, enum wait_state state,
				  struct wait_meaning *meaning);

/* The same, but it adds no warning to the query's answer where the kernel's names are missing. */
struct error *wait_stack_read(FrameNames *names, uint32_t stack, enum wait_state state,
			      struct wait_meaning *meaning);

/* The location that gets the wait's self time in a report with the query's location detail. */
struct error *wait_stack_function(FrameNames *names, uint32_t stack, uint32_t *location);

/* What frame_names_waits() keeps for these. */
size_t wait_stacks_memory(const struct dictionary *dictionary);
WaitStacks *wait_stacks_new(const struct dictionary *dictionary, FrameNames *names);
void wait_stacks_free(WaitStacks *stacks);
