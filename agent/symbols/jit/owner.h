/*
 * A process of this host that may write a perf map, and what it takes to find that map after the
 * process and its container have ended.
 */
#pragma once

#include "agent/symbols/access.h"

struct owner {
	uint32_t pid, inner_pid; /* the second as the process sees it */
	uint64_t birth;          /* in ticks since the boot; tells it from others with its pid */
	uint64_t started;        /* on CLOCK_MONOTONIC, rounded down */
	int64_t monotonic_shift;
	struct reader reader;
	int tmp; /* its /tmp, or -1 */
};

enum owner_state {
	OWNER_RUNNING,
	OWNER_ENDED,
	OWNER_SUCCEEDED, /* another process has the pid, and may have its files */
};

/* False, and an owner without a map, unless the process that had pid at time is still there. */
bool owner_open(struct owner *owner, uint32_t pid, uint64_t time);
void owner_close(struct owner *owner);

enum owner_state owner_state(const struct owner *owner);

/* Whether it has something under its map's name. */
bool owner_stat_map(const struct owner *owner, struct stat *map);

/* A descriptor, or -1 unless the map is the process's own. */
int owner_open_map(struct owner *owner);
