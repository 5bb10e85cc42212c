/* What a live stream records, so that the collector can tell where two streams overlap. */
#pragma once

#include <stdbool.h>

#include "shared/json.h"

enum stream_target_kind {
	STREAM_TARGET_UNKNOWN,
	STREAM_TARGET_COMMAND,
	STREAM_TARGET_PIDS,
	STREAM_TARGET_CGROUP,
	STREAM_TARGET_HOST,
};

/* A number that is 0 is unknown. */
struct stream_target {
	enum stream_target_kind kind;
	uint64_t since_ns;      /* on the perf clock: all its counters ran from here on */
	uint64_t pid_namespace; /* the inode of the one that its pids belong to */
	uint64_t cgroup_root;   /* the id of the cgroup that its cgroup paths start from */
	bool sample_cgroups;    /* whether its samples name their cgroups */
	/* The recorded cgroup, or the one in which all recorded processes started. */
	uint64_t cgroup_id;
	const char *cgroup; /* borrowed; "" if unknown */
};

json_t *stream_target_pack(const struct stream_target *target);

/* What is no target that this release knows, NULL included, is STREAM_TARGET_UNKNOWN. */
struct stream_target stream_target_unpack(json_t *object);

static inline bool stream_target_is_tasks(const struct stream_target *target)
{
	return target->kind == STREAM_TARGET_COMMAND || target->kind == STREAM_TARGET_PIDS;
}
