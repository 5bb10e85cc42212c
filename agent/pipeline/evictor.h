/*
 * The evictor bounds the memory of the process model. It removes threads whose EXIT was lost,
 * unused cgroups, and mappings that were unmapped, which no record reports.
 */
#pragma once

#include "agent/pipeline/pipeline.h"

enum {
	/* Where no hook can tell what exists: past these, the longest unused are forgotten. */
	EVICTOR_THREADS_MAX = 1 << 17,
	EVICTOR_EXITED_THREADS_MAX = 1 << 15,
	EVICTOR_CGROUPS_MAX = 1 << 16,
	/* With the hook that finds a cgroup's path again. */
	EVICTOR_LIVE_CGROUPS_MAX = 1 << 12,
	/*
	 * A process is checked when it has this many mappings, and twice those of its last check.
	 */
	EVICTOR_MIN_MAPPINGS = 256,
	/*
	 * Where no hook can tell what is mapped: past this, the likeliest to be gone are evicted.
	 */
	EVICTOR_MAPPINGS_MAX = 1 << 18,
};

typedef struct evictor Evictor;

Evictor *evictor_new(Machine *machine, const struct pipeline_hooks *hooks);
void evictor_free(Evictor *evictor);

void evictor_use_cgroup(Evictor *evictor, uint64_t id);

/* Call this when the process has mapped something. */
void evictor_watch_process(Evictor *evictor, const struct process *process);

/*
 * Runs between two chunks, the first of which dealt with threads_seen threads. A user mapping's
 * mark must be the last chunk that sampled it, or 0.
 */
void evictor_run(Evictor *evictor, size_t threads_seen, uint64_t time);
