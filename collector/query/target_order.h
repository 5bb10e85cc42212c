/* What the targets of two streams of one boot say about the tasks that they share. */
#pragma once

#include "shared/chunk/stream_target.h"

/* Whether one can tell of each of other's samples if it is of a task in target. */
bool target_recognises(const struct stream_target *target, const struct stream_target *other);

/* Whether no task can be in both. */
bool targets_are_disjoint(const struct stream_target *a, const struct stream_target *b);

/* Whether outer is the host, or a cgroup that has inner's. Processes may leave theirs later. */
bool target_contains(const struct stream_target *outer, const struct stream_target *inner);

/* Whether a cgroup that a recognised stream names is the target's, or lies below it. */
bool target_has_cgroup(const struct stream_target *target, const char *path);

/*
 * Positive if a ranks above b. The narrower target does, being recorded for a closer look. A target
 * that does not recognise a wider one is demoted: it ranks below all others, the wider first.
 */
int target_compare(const struct stream_target *a, bool a_demoted, const struct stream_target *b,
		   bool b_demoted);
