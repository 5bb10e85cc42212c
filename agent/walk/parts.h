/*
 * Joins the parts in which a BPF program sends a walk, and finds the walk that belongs to a sample.
 * The program knows neither the sample's id nor its time, but writes just ahead of it in its ring.
 */
#pragma once

#include "agent/bpf/walk_abi.h"
#include "agent/runtimes/runtime.h"
#include "shared/perf/sample.h"

/* What the kernel found for one sample. */
struct kernel_stack {
	uint32_t space;
	bool whole, managed_cut, rationed;
	GArray *native;  /* struct native_frame; sp is 0 without a runtime */
	GArray *managed; /* struct managed_frame */

	/* Whether the kernel left the rest to the agent, from the frame with these registers. */
	bool has_copy;
	uint32_t frame_flags;
	uint64_t registers[WALK_REGISTERS];
	GArray *pointer_chain; /* uint64_t */
	struct span copy;      /* from that frame's sp, rounded down to a word */
};

typedef struct parts Parts;

Parts *parts_new(void);
void parts_free(Parts *parts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Parts, parts_free)

/* part is what the program wrote. */
void parts_add(Parts *parts, uint32_t cpu, uint32_t tid, struct span part);

/* Call it when the CPU's ring has lost records. */
void parts_forget(Parts *parts, uint32_t cpu);

/*
 * sp is the sample's, or 0 if that need not be the walk's. NULL if a part was lost. The caller may
 * change the result, which is valid until the next call.
 */
struct kernel_stack *parts_find(Parts *parts, const struct sample *sample, uint64_t sp);
