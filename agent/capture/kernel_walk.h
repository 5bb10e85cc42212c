/* Makes the kernel run the BPF programs that walk stacks for a plan's events, on the target alone.
 */
#pragma once

#include "agent/capture/buffers.h"
#include "agent/capture/target.h"
#include "agent/walk/programs.h"

typedef struct kernel_walk KernelWalk;

/* Call it after target_start_filter(). The error says what this kernel or user lacks. */
struct error *kernel_walk_load(const Target *target, const struct kernel_support *support,
			       KernelWalk **walk);
void kernel_walk_free(KernelWalk *walk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KernelWalk, kernel_walk_free)

WalkPrograms *kernel_walk_programs(const KernelWalk *walk);

/* Changes each event of the plan that copies stacks to one that has them walked, if it can. */
void kernel_walk_take_events(KernelWalk *walk, GPtrArray *plan);

/* Leaves the tracepoints that only other plans have had. */
void kernel_walk_keep_only(KernelWalk *walk, const GPtrArray *plan);

/* Bounds the copies of stacks that the programs cannot finish. The walk outlives the buffers. */
void kernel_walk_fit_buffers(KernelWalk *walk, Buffers *buffers);

/* Call it when the target's cgroup has been made anew. */
void kernel_walk_follow_cgroup(KernelWalk *walk);
