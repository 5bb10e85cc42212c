/*
 * Opens all counters of one plan on the target, and keeps the event table that maps their ids to
 * events.
 */
#pragma once

#include "agent/capture/buffers.h"
#include "agent/capture/counter_group.h"
#include "agent/capture/target.h"

typedef struct counters {
	GPtrArray *groups; /* CounterGroup, in the plan's order */
	GPtrArray *fresh;  /* those that were not taken over from the previous counters */
	EventTable *events;
	const struct event *offcpu_switch, *kernel_waits;
	const Target *target;
	const Buffers *buffers;
	/* Threads appeared while counters were opened, so some may have two of an event. */
	bool overlapping;
	/* Maps a reattached counter's own id to the id that chunks list. */
	GHashTable *listed_ids;
	bool reattach_failed;
} Counters;

/* Opens nothing yet. Takes over, still counting, each group that previous (or NULL) has too. */
struct error *counters_new(GPtrArray *plan, const Target *target, const Buffers *buffers,
			   const Counters *previous, Counters **counters);
void counters_free(Counters *counters);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Counters, counters_free)

/*
 * The next five functions work on the fresh groups. A group either follows tasks, and has counters
 * in each thread, or has counters on whole CPUs.
 */

/* Whether any group follows tasks. */
bool counters_need_threads(const Counters *counters);

/* Opens those groups in one thread, or in all threads of the target's processes. */
struct error *counters_attach_thread(Counters *counters, pid_t pid, pid_t tid);
struct error *counters_attach_processes(Counters *counters);

/*
 * The last step of opening: enables the threads' counters, opens the whole-CPU groups, and lists
 * all ids in the event table. Fails if an event has no counter at all.
 */
struct error *counters_start(Counters *counters);

/* Does all steps for a command that waits as pid. Its own counters start at its exec. */
struct error *counters_start_at_exec(Counters *counters, pid_t pid);

/* Reopens all groups on processes (pid_t) that have lost them, and on their descendants. */
struct error *counters_reattach(Counters *counters, const GArray *pids);

/* Marks the reattached counters whose tasks have all ended, and counts those that had by time. */
unsigned counters_count_ended(Counters *counters, uint64_t time);
struct error *counters_close_ended(Counters *counters, uint64_t time);

/* The event of a counter's id, or NULL. Replaces a reattached counter's id with the listed one. */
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
