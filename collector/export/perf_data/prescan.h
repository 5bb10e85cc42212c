/*
 * Reads the selected chunks once without their samples, to learn what the header of a download
 * needs, such as its events and its kernels, and when each chunk starts and ends.
 */
#pragma once

#include "collector/export/export.h"
#include "collector/export/perf_data/dso_collisions.h"
#include "collector/export/perf_data/kernel_space.h"
#include "collector/export/perf_data/merged_events.h"
#include "collector/query/exec/replay.h"

struct prescan_chunk {
	int64_t start_ns; /* no record of it, or of a later chunk of its stream, is earlier */
	int64_t end_ns;
	struct replay_position position;
};

struct prescan_stream {
	const struct replay_stream *stream;
	uint32_t pid_space; /* from 1 on; the same for the streams of one boot of one host */
	uint32_t first_chunk, chunk_count;
	const struct binding *first_event; /* of those that it samples; may be NULL */
};

typedef struct prescan {
	Store *store;
	Symbols *symbols;
	Selection *selection;
	Replay *replay;
	Budget *budget; /* the replay's */
	struct prescan_stream *streams;
	unsigned stream_count, pid_space_count;
	GArray *chunks; /* struct prescan_chunk, stream after stream */
	MergedEvents *events;
	KernelSpace *kernels;

	/* Each is from the first stream that has it, or NULL. */
	char *arch, *kernel_release;
	/* NULL unless all streams are one host's. */
	const char *host;

	/* Too many hosts to merge in memory: see wide_merge.h. Only then are the rest used. */
	bool is_wide;
	bool has_jit, has_vdso;
	struct module_id vdso;     /* the first */
	DsoCollisions *collisions; /* expects every mapped file */
} Prescan;

/* Takes selection, also on failure. */
struct error *prescan_new(struct query_context context, struct selection *selection,
			  const struct perf_data_options *options, Prescan **made);
void prescan_free(Prescan *prescan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Prescan, prescan_free)

static inline bool prescan_covers(const Prescan *prescan, int64_t time)
{
	return time >= prescan->selection->from_ns && time < prescan->selection->to_ns;
}

static inline const struct prescan_chunk *prescan_chunk_at(const Prescan *prescan, uint32_t chunk)
{
	return &g_array_index(prescan->chunks, struct prescan_chunk, chunk);
}

static inline const struct prescan_stream *prescan_stream_of(const Prescan *prescan, uint32_t chunk)
{
	return &prescan->streams[prescan_chunk_at(prescan, chunk)->position.stream];
}

/* The numbers of all chunks, as uint32_t. Those that start together keep their order. */
GArray *prescan_chunks_by_start(const Prescan *prescan);
