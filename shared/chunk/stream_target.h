/*
 * A live stream's target: a command, pids, a cgroup or the host. This module encodes it, and
 * compares the targets of two streams of one boot, by which the collector tells where they overlap.
 */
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

/* Whether each sample of the stream other says enough to tell if its task belongs to target. */
bool stream_target_recognises(const struct stream_target *target,
			      const struct stream_target *other);

/* Whether no task can be in both. */
bool stream_target_is_disjoint(const struct stream_target *a, const struct stream_target *b);

/*
 * Whether outer is the host, or a cgroup that contains inner's cgroup. Processes may leave their
 * cgroup later.
 */
bool stream_target_contains(const struct stream_target *outer, const struct stream_target *inner);

/* Whether path is the target's cgroup or lies below it. It must come from a recognised stream. */
bool stream_target_has_cgroup(const struct stream_target *target, const char *path);

/*
 * Positive if a ranks above b. The narrower target ranks higher, as it was recorded for a closer
 * look. A target that does not recognise a wider one is demoted. Demoted targets rank below all
 * others, and among them the wider ranks higher.
 */
int stream_target_compare(const struct stream_target *a, bool a_demoted,
			  const struct stream_target *b, bool b_demoted);
