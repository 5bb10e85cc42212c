/*
 * Chooses how a session gets its user stacks under `--call-graph auto`, and owns what it takes to
 * walk them in the kernel.
 */
#pragma once

#include "agent/capture/buffers.h"
#include "agent/capture/kernel_walk.h"
#include "agent/events/plan.h"
#include "agent/sleepers/snapshots.h"
#include "agent/symbols/modules.h"
#include "agent/walk/walker.h"

typedef struct stacks {
	Modules *modules;
	SourceNames *names;
	/* Both are NULL until a plan needs them, and where the kernel cannot walk. */
	KernelWalk *kernel;
	Walker *walker;
	char *missing;        /* why it cannot, or NULL */
	Snapshots *snapshots; /* NULL until a plan has offcpu-time */
} Stacks;

Stacks *stacks_new(Delivery *delivery, Modules *modules);
void stacks_free(Stacks *stacks);

/* Has the kernel walk the stacks of the plan's events, as far as the options and the host allow. */
void stacks_adapt_plan(Stacks *stacks, const struct plan_options *options, const Target *target,
		       const struct kernel_support *support, GPtrArray *plan);

/* Frees what only other plans have needed. Call it when their streams have ended. */
void stacks_keep_only(Stacks *stacks, const GPtrArray *plan, bool has_offcpu);

/* Lets the walks of such a plan reach the rings. */
struct error *stacks_connect(Stacks *stacks, const GPtrArray *plan, Buffers *buffers);

/* Gets the runtimes of the target's processes ready, so that their first samples have frames. */
void stacks_prepare_processes(Stacks *stacks, const Target *target);

/* The member `stacks` of the agent's status. */
json_t *stacks_describe(const Stacks *stacks, const EventTable *events);
