/* All counters of one plan on the target, and the table of events that describes them. */
#pragma once

#include "agent/capture/buffers.h"
#include "agent/capture/counter_group.h"
#include "agent/capture/target.h"

typedef struct counters {
	GPtrArray *groups; /* CounterGroup, in the plan's order */
	GPtrArray *fresh;  /* those of them that were not taken over */
	EventTable *events;
	const struct event *offcpu_switch;
	const Target *target;
	const Buffers *buffers;
	/* Threads appeared while counters were opened, so some may have two of an event. */
	bool overlapping;
} Counters;

/* Opens nothing yet. Takes over, still counting, each group that previous (or NULL) has too. */
struct error *counters_new(GPtrArray *plan, const Target *target, const Buffers *buffers,
			   const Counters *previous, Counters **counters);
void counters_free(Counters *counters);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Counters, counters_free)

/* Appends processes to an array of pid_t. */
typedef void process_lister(void *context, GArray *pids);

/* Each opens the groups that were not taken over, in the way that suits the target. */
struct error *counters_attach_cpus(Counters *counters);
struct error *counters_attach_at_exec(Counters *counters, pid_t pid);
struct error *counters_attach_processes(Counters *counters, process_lister *list, void *context);

/* Replaces the counters of one CPU, for a target that is not tasks. */
struct error *counters_reopen_cpu(Counters *counters, unsigned ring_index);

/* Stops every group that successor (or NULL) has not taken over. */
void counters_disable(Counters *counters, const Counters *successor);

/* Such as "cpu-clock at 99 Hz, page-faults with period 10". The caller frees it. */
char *counters_describe(const Counters *counters);

/* Whether counter_group_hides_loss() holds for any group. */
bool counters_hide_loss(const Counters *counters);
