/*
 * Rebuilds a selection's chunks as their agents cut them, wherever they are stored, without the
 * samples that the filter rejects. Other records stay, whatever their time. If the selection names
 * no event, every event is taken. The objects stay pinned until the replay is freed. Only
 * replay_read() is thread-safe.
 */
#pragma once

#include "collector/query/context.h"
#include "collector/query/selection.h"
#include "collector/segment/time_map.h"
#include "collector/store/budget.h"
#include "shared/chunk/chunk.h"

struct replay_stream {
	const char *host;
	const char *stream_id;
	int64_t start_ns, end_ns; /* of its chunks that touch the selection */
	uint64_t dropped_samples; /* that a full spool dropped in that time */
};

typedef struct replay Replay;

/* The selection outlives the replay. */
struct error *replay_open(struct query_context context, struct selection *selection,
			  Replay **replay);
void replay_free(Replay *replay);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Replay, replay_free)

/* See warnings_of_plan(). */
GPtrArray *replay_warnings(const Replay *replay);

/* In order of host name, then time. */
bool replay_filters_samples(const Replay *replay);
unsigned replay_stream_count(const Replay *replay);
const struct replay_stream *replay_stream_at(const Replay *replay, unsigned stream);

/* Where a chunk is stored. */
struct replay_position {
	uint32_t stream, run, block, chunk;
};

typedef struct error *replay_visitor(void *context, const struct chunk *chunk,
				     const struct time_map *map, struct replay_position position);

/*
 * Visits the stream's chunks that touch the selection's time, in order. They may lack their
 * samples, which makes this quick enough for a first pass over events and modules.
 */
struct error *replay_list(Replay *replay, unsigned stream, replay_visitor *visit, void *context);

/*
 * Rebuilds a chunk that was listed. The caller frees it. The counts in its envelope are those
 * before the selection. The latest blocks and dictionaries stay decoded, as far as the budget
 * allows, so it is quickest to read one object after the other.
 */
struct error *replay_read(Replay *replay, struct replay_position position, struct chunk **chunk,
			  struct time_map *map);

/* The name of the object that holds the chunk. */
const char *replay_object_name(const Replay *replay, struct replay_position position);

/* The query's budget, to which the caller charges its memory too. */
Budget *replay_budget(const Replay *replay);
