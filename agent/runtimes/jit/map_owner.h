/*
 * Opens the perf map of a process of this host. It holds on to the process's /tmp and credentials,
 * so that the map is found after the process and its container have ended.
 */
#pragma once

#include "agent/symbols/access.h"

struct map_owner {
	uint32_t pid, inner_pid; /* the second as the process sees it */
	uint64_t start_ticks;    /* since the boot; tells it from others with its pid */
	uint64_t started;        /* on CLOCK_MONOTONIC, rounded down */
	int64_t monotonic_shift;
	struct credentials credentials;
	int tmp; /* its /tmp, or -1 */
};

enum map_owner_state {
	OWNER_RUNNING,
	OWNER_ENDED,
	OWNER_PID_REUSED, /* another process has the pid, and may have its files */
};

/* False, and an owner without a map, unless the process that had pid at time is still there. */
bool map_owner_open(struct map_owner *owner, uint32_t pid, uint64_t time);
void map_owner_close(struct map_owner *owner);

enum map_owner_state map_owner_state(const struct map_owner *owner);

/* Whether it has something under its map's name. */
bool map_owner_stat_file(const struct map_owner *owner, struct stat *map);

/* A descriptor, or -1 unless the map is the process's own. */
int map_owner_open_file(struct map_owner *owner);
