/* Finds out which times and processes a stream's stored chunks have recorded, for overlap.c. */
#pragma once

#include "collector/query/plan.h"
#include "collector/segment/time_map.h"

/* How well a stream has recorded a task at some time. The highest level wins. */
enum coverage_level {
	COVERAGE_NONE,
	COVERAGE_DROPPED,   /* only a tombstone is left */
	COVERAGE_CUT_SHORT, /* a sleep that went on after the stream's end */
	COVERAGE_PARTIAL,   /* while counters start or stop, after an EXIT, or amid much loss */
	COVERAGE_FULL,
};

struct covered_chunk {
	struct time_map map;
	uint64_t since_ns, until_ns; /* on the perf clock: the part in which all counters ran */
	unsigned run;                /* an index into the stream's runs */
	bool last;
	GPtrArray *rivals;    /* the streams that may count instead; overlap.c fills it */
	GArray *lossy_events; /* uint32_t, or NULL */
	GArray *processes;    /* their lifetimes, if the target is a command or -p */
};

typedef struct coverage {
	const struct plan_stream *stream;
	GArray *chunks;   /* struct covered_chunk, in order of time */
	GHashTable *pids; /* of all chunks' processes */
} Coverage;

struct coverage *coverage_new(const struct plan_stream *stream);
void coverage_free(struct coverage *coverage);

/*
 * Reads the chunks of the stream's runs for which wanted is set, as far as they touch the
 * selection's time. A damaged run covers nothing.
 */
struct error *coverage_read(struct coverage *coverage, const struct query_plan *plan,
			    Objects *objects, const bool *wanted);

static inline struct covered_chunk *coverage_chunk_at(const struct coverage *coverage,
						      unsigned index)
{
	return &g_array_index(coverage->chunks, struct covered_chunk, index);
}

/* The index of the first chunk that ends at this time or later, or the number of chunks. */
unsigned coverage_seek(const struct coverage *coverage, uint64_t perf_ns);
unsigned coverage_seek_fleet(const struct coverage *coverage, int64_t fleet_ns);

/* What a sample stands for. A sleep lasts from start_ns to end_ns; other samples are instants. */
struct sampled_interval {
	uint64_t start_ns, end_ns;
	uint32_t pid;
	bool is_sleep;
};

/* The interval ends within the chunk. The caller checks that the task is in the target's cgroup. */
enum coverage_level coverage_of_interval(const struct coverage *coverage,
					 const struct covered_chunk *chunk, uint32_t event,
					 const struct sampled_interval *interval);

/* COVERAGE_FULL, or COVERAGE_PARTIAL where the chunk has lost much of the event. */
enum coverage_level coverage_of_event(const struct covered_chunk *chunk, uint32_t event);

/* Whether the two have a process in common. */
bool coverage_shares_processes(const struct coverage *a, const struct coverage *b);

/* Whether outer has every process that inner has in outer's time. */
bool coverage_has_processes_of(const struct coverage *outer, const struct coverage *inner);
