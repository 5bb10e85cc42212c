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
	/* From an adopted counter's own id to the listed one that it goes by. */
	GHashTable *aliases;
	bool adoption_failed;
} Counters;

/* Opens nothing yet. Takes over, still counting, each group that previous (or NULL) has too. */
struct error *counters_new(GPtrArray *plan, const Target *target, const Buffers *buffers,
			   const Counters *previous, Counters **counters);
void counters_free(Counters *counters);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Counters, counters_free)

/* Each opens the groups that were not taken over, in the way that suits the target. */
struct error *counters_attach_cpus(Counters *counters);
struct error *counters_attach_at_exec(Counters *counters, pid_t pid);
struct error *counters_attach_processes(Counters *counters);

/* Whether any of those groups has a counter in each thread, and what gives one thread its own. */
bool counters_need_threads(const Counters *counters);
struct error *counters_attach_thread(Counters *counters, pid_t pid, pid_t tid);

/* Opens all groups anew on processes (pid_t) that have lost them, and on their descendants. */
struct error *counters_adopt(Counters *counters, const GArray *pids);

/* Notes the adopted counters whose tasks have all ended, and says how many had by time. */
unsigned counters_count_ended(Counters *counters, uint64_t time);
struct error *counters_close_ended(Counters *counters, uint64_t time);

/* The event of a counter's id, or NULL. Replaces an adopted counter's id with the listed one. */
const struct event *counters_find_event(const Counters *counters, uint64_t *id);

CounterGroup *counters_sideband(const Counters *counters);

/* Replaces the counters of one whole CPU. Those of tasks outlast its going offline. */
struct error *counters_reopen_cpu(Counters *counters, unsigned ring_index);

/* Zeroes the counts of group reads, so that their next samples reach no further back. */
void counters_reset_reads(Counters *counters);

/* Stops every group that successor (or NULL) has not taken over. */
void counters_disable(Counters *counters, const Counters *successor);

/* Such as "cpu-clock at 99 Hz, page-faults with period 10". The caller frees it. */
char *counters_describe(const Counters *counters);

/* Whether counter_group_hides_loss() holds for any group. */
bool counters_hide_loss(const Counters *counters);
