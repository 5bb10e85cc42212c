/*
 * A temporary store that holds known samples, for tests of the query engine. The samples take the
 * real way in: through the agent's pipeline, ingest and, on request, compaction.
 */
#pragma once

#include "collector/query/exec/query.h"

/* The fleet time from which the rig counts. It is a whole hour. */
#define RIG_EPOCH_NS INT64_C(1699999200000000000)

struct known_sample {
	int64_t ms; /* after RIG_EPOCH_NS */
	/*
	 * One character for each frame, the outermost first. A small letter is the function of that
	 * name in "app", and a capital is one in "lib.so". '-' is offset 0x10 of "app", where no
	 * symbol is, and '?' lies in no mapping.
	 */
	const char *stack;
	uint64_t period;   /* 1 if 0 */
	const char *comm;  /* "app" if NULL */
	uint32_t pid, tid; /* pid is 1 if 0, and tid is pid if 0 */
	uint32_t cpu;
	const char *cgroup; /* "/" if NULL */
	unsigned event;     /* 0 is "cycles", and 1 is "faults" */
};

/* Zero selects everything. */
struct rig_selection {
	const char *host, *match, *event, *focus;
	int64_t from_ns, to_ns; /* after RIG_EPOCH_NS */
};

typedef struct query_rig QueryRig;

QueryRig *query_rig_new(void);
void query_rig_free(QueryRig *rig);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QueryRig, query_rig_free)

/* Stores one stream with the label zone, cut at every second. The samples are in time order. */
void query_rig_record(QueryRig *rig, const char *host, const char *zone,
		      const struct known_sample *samples, size_t count);

#define QUERY_RIG_RECORD(rig, host, zone, ...)                                                     \
	query_rig_record(rig, host, zone, (const struct known_sample[]){ __VA_ARGS__ },            \
			 G_N_ELEMENTS(((const struct known_sample[]){ __VA_ARGS__ })))

/* dso is "app" or "lib.so". Until this call, its frames have no names. */
void query_rig_add_symbols(QueryRig *rig, const char *dso);

/* Turns all packs into segments. */
void query_rig_compact(QueryRig *rig);

/* Counts the fleet rollups of all segments, and asserts that no pack is left. */
unsigned query_rig_count_fleet_rollups(QueryRig *rig);

struct query_context query_rig_context(const QueryRig *rig);
struct selection *query_rig_select(struct rig_selection wanted);
struct query *query_rig_open(QueryRig *rig, struct rig_selection selection);
