/*
 * Lists a selection's single samples, with their times and named stacks, as one track for each
 * thread, beside its waits. This is what a timeline viewer such as the Firefox Profiler shows.
 */
#pragma once

#include "collector/query/results/track_waits.h"

enum {
	TRACK_SAMPLES_MAX = 2000000,
	TRACKS_MAX = 20000,
};

struct track_sample {
	int64_t time_ns;
	uint64_t period;
	uint32_t stack;
	uint32_t group;
};

struct track {
	const char *host;
	const char *comm; /* at its last sample */
	int32_t pid, tid;
	const struct track_sample *samples; /* in order of time */
	size_t count;
	const struct track_wait *waits; /* in order of their starts */
	size_t wait_count;
};

/* The order of tracks and stacks depends only on the samples, not on how these are stored. */
typedef struct tracks {
	struct query *query;
	GArray *tracks; /* by host, pid and tid */
	GArray *stacks; /* struct named_stack */
	GArray *samples, *waits;
	uint64_t shortest_wait_ns; /* see track_waits_list() */
} Tracks;

/* Takes query, also on failure. */
struct error *tracks_make(struct query *query, unsigned location_detail, struct tracks **tracks);
void tracks_free(struct tracks *tracks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tracks, tracks_free)
