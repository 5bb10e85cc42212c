/* Bounds a machine's memory by forgetting threads whose EXIT was lost, and unused cgroups. */
#pragma once

#include "agent/pipeline/pipeline.h"

enum {
	/* Where no hook can tell what exists: past these, the longest unused are forgotten. */
	SWEEPER_THREADS_MAX = 1 << 17,
	SWEEPER_EXITED_THREADS_MAX = 1 << 15,
	SWEEPER_CGROUPS_MAX = 1 << 16,
	/* With the hook that finds a cgroup's path again. */
	SWEEPER_LIVE_CGROUPS_MAX = 1 << 12,
};

typedef struct sweeper Sweeper;

Sweeper *sweeper_new(Machine *machine, const struct pipeline_hooks *hooks);
void sweeper_free(Sweeper *sweeper);

void sweeper_use_cgroup(Sweeper *sweeper, uint64_t id);

/* Between two chunks, the first of which dealt with this many threads. */
void sweeper_run(Sweeper *sweeper, size_t threads_seen, uint64_t time);
