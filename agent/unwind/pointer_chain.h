/*
 * Judges the user stacks that the kernel walks by frame pointers. In code that keeps none, the
 * kernel stops, or takes whatever the register points to for a frame, and does not say so.
 */
#pragma once

#include "agent/unwind/code_opener.h"
#include "shared/perf/sample.h"

typedef struct pointer_chains PointerChains;

PointerChains *pointer_chains_new(struct code_opener opener);
void pointer_chains_free(PointerChains *chains);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PointerChains, pointer_chains_free)

/*
 * Ends the sample's callchain before the first caller that is no code, since that is the process's
 * data, and marks the sample if the chain does not end where a thread starts.
 */
void pointer_chains_judge(PointerChains *chains, const struct process *process,
			  struct sample *sample);
