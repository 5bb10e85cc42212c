/*
 * Reads the selected chunks once without their samples, to learn what the header of a download
 * needs: its events, its kernels and the time at which each chunk starts.
 */
#pragma once

#include "collector/export/export.h"
#include "collector/export/perf_data/kernel_space.h"
#include "collector/export/perf_data/merged_events.h"
#include "collector/query/exec/replay.h"

struct prescan_stream {
	const struct replay_stream *stream;
	uint32_t pid_space; /* the same for the streams of one boot of one host */
	/* int64_t for each chunk: no record of it, or of a later one, is earlier. */
	GArray *earliest;
	const struct binding *first_event; /* of those that it samples; may be NULL */
};

typedef struct prescan {
	Symbols *symbols;
	Selection *selection;
	Replay *replay;
	struct prescan_stream *streams;
	unsigned stream_count;
	MergedEvents *events;
	KernelSpace *kernels;

	/* Each is from the first stream that has it, or NULL. */
	char *arch, *kernel_release;
	/* NULL unless all streams are one host's. */
	const char *host;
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

/* Changes the caller's charge on the query's budget from *charged to bytes. */
struct error *prescan_charge(Prescan *prescan, size_t *charged, size_t bytes);
