/* Counts, for each host, the frames that have no name, by DSO and by cause. */
#pragma once

#include "collector/query/exec/query.h"

struct frame_count_key {
	uint32_t host;     /* a group of the query */
	uint32_t location; /* see LOCATION_UNNAMED_CAUSE */
};

/* A frame counts once for each sample whose stack has it. */
struct frame_count {
	struct frame_count_key key;
	uint64_t frames;
};

/*
 * Runs query_sum() over all events, and returns a new array of struct frame_count. It is sorted by
 * host, and then has the most frames first. A host's named frames are one of its counts.
 */
struct error *unnamed_frames_count(struct query *query, GArray **counts);
