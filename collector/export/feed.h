/* One chunk while it is being merged: its records in time order, and its host as they tell it. */
#pragma once

#include "collector/export/survey.h"

enum {
	RECENT_THREADS = 64,
	TOLD_RANGES = 4,
};

/* A thread that the reader knows as the chunk does, as long as the viewer's epoch is this one. */
struct recent_thread {
	uint64_t epoch;
	uint32_t pid, tid;               /* as its samples have them */
	uint32_t merged_pid, merged_tid; /* in the download */
	uint64_t life;                   /* see viewer_name() */
	const struct process *process;
	/* Addresses that the reader is known to name alike, the latest first. */
	struct {
		uint64_t start, size;
	} told[TOLD_RANGES];
};

struct step {
	uint64_t time; /* on the perf clock */
	size_t offset; /* in the body */
};

typedef struct feed {
	const struct surveyed_stream *stream;
	Chunk *chunk;
	struct time_map map;
	GPtrArray *bindings; /* by the index of the chunk's event */
	Machine *machine;
	GArray *steps; /* struct step */
	unsigned next;

	/* Shortcuts, which feed_apply() clears. */
	struct recent_thread recent[RECENT_THREADS];
	struct kernel_move kernel_move;
	struct {
		uint64_t id, merged_id;
	} cgroup;
} Feed;

/* Opens the stream's next chunk. *opened is NULL after the last. */
struct error *feed_open(Survey *survey, unsigned stream, Feed **opened);
void feed_free(Feed *feed);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Feed, feed_free)

static inline bool feed_is_done(const Feed *feed)
{
	return feed->next == feed->steps->len;
}

/* The fleet time of the next record. */
static inline int64_t feed_time(const Feed *feed)
{
	return time_map_apply(&feed->map, g_array_index(feed->steps, struct step, feed->next).time);
}

struct record feed_take(Feed *feed);

/* Lets a record change the feed's machine. */
struct error *feed_apply(Feed *feed, const struct record *record);

size_t feed_memory(const Feed *feed);

/* A LOST or LOST_SAMPLES record. origin.id is the counter that lost. */
struct loss {
	const struct event *event;
	struct origin origin;
	uint64_t count;
};

struct error *loss_read(const struct chunk *chunk, const struct record *record, struct loss *loss);

/* The trailer of a chunk's record that is no sample. */
struct error *trailer_read(const struct chunk *chunk, const struct record *record,
			   const struct event **event, struct origin *origin);
