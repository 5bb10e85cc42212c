/*
 * Runs a runtime's walking program in the agent, for a thread that is asleep and so runs none in
 * the kernel. It is the same source, reads the same maps, and writes the same parts. Only one walk
 * can run at a time.
 */
#pragma once

#include "agent/walk/parts.h"
#include "agent/walk/programs.h"

/* What the kernel has saved of a thread's user side. */
struct user_thread {
	uint64_t registers[WALK_REGISTERS];
	uint64_t thread_pointer, main_stack_end; /* 0 if unknown */
};

struct outside_walk {
	const struct runtime *runtime;
	const struct walk_maps *maps;
	const struct space *space; /* one of the maps' */
	uint32_t pid, tid;
	const struct user_thread *thread;
	Parts *parts; /* takes the walk as one of CPU 0 */
};

/* A memory_job, whose context is a struct outside_walk. */
void outside_walk_run(void *context, struct memory *memory);
