/*
 * Rebuilds a selection's chunks as their agents cut them, wherever they are stored, without the
 * samples that the filter rejects. Other records stay, whatever their time. If the selection names
 * no event, every event is taken. The objects stay pinned until the replay is freed. Not
 * thread-safe.
 */
#pragma once

#include "collector/query/context.h"
#include "collector/query/selection.h"
#include "collector/segment/time_map.h"
#include "shared/chunk/chunk.h"

struct replay_stream {
	const char *host;
	const char *stream_id;
	int64_t start_ns, end_ns; /* of its chunks that touch the selection */
	uint64_t dropped_samples; /* that a full spool dropped in that time */
};

typedef struct replay Replay;

/* The selection outlives the replay. */
struct error *replay_open(struct query_context context, const struct selection *selection,
			  Replay **replay);
void replay_free(Replay *replay);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Replay, replay_free)

/* See warnings_of_plan(). */
GPtrArray *replay_warnings(const Replay *replay);

/* In order of host name, then time. */
unsigned replay_stream_count(const Replay *replay);
const struct replay_stream *replay_stream_at(const Replay *replay, unsigned stream);

/*
 * The stream's next chunk that touches the selection's time, or NULL after the last. The caller
 * frees it. The counts in its envelope are those before the selection.
 */
struct error *replay_next(Replay *replay, unsigned stream, struct chunk **chunk,
			  struct time_map *map);

/* The same without samples, which is far quicker, for a first pass over events and modules. */
struct error *replay_next_without_samples(Replay *replay, unsigned stream, struct chunk **chunk,
					  struct time_map *map);

/* Goes back to the stream's first chunk. */
void replay_rewind(Replay *replay, unsigned stream);

/* Counts memory that the caller holds (negative: gives it back) against the query's budget. */
struct error *replay_charge(Replay *replay, int64_t bytes);
