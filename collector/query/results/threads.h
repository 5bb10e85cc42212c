/*
 * Lays out each thread's states over time. One scan ranks the threads of the selection. A second
 * reads all samples of those that are shown, so memory does not grow with the size of the fleet.
 */
#pragma once

#include "collector/query/results/stack_table.h"
#include "collector/query/results/thread_lane.h"
#include "collector/query/results/thread_life.h"
#include "collector/query/results/thread_ranking.h"

enum {
	THREADS_MAX = 1000,
	THREAD_STEPS_MAX = 10000,
	LONGEST_WAITS_MAX = 100,
};

#define NO_FUNCTION UINT32_MAX

struct threads_options {
	unsigned limit, longest;
	uint64_t step_ns; /* 0 for the default */
};

struct thread {
	struct ranked_thread rank;
	char *comm;
	int64_t comm_ns; /* when it had that name */
	bool records_waits;
	uint64_t sampled_ns; /* the time that its CPU samples stand for */
	struct thread_life life;
	struct thread_lane lane;
	GPtrArray *longest; /* of the lane's waits */
};

struct threads_host {
	const char *name;
	bool records_waits;
	unsigned thread_count;
};

typedef struct threads {
	struct query *query; /* of the selection */
	struct query *lanes; /* of the shown threads' hosts; NULL without threads */
	bool has_time;
	int64_t from_ns, to_ns;
	uint64_t step_ns;
	unsigned thread_count, idle_count; /* before the limit */
	GArray *hosts, *threads;
	WholeWaits *waits;
	StackTable *stacks;
	GArray *functions; /* for each of stacks, the location of its own function or NO_FUNCTION */
} Threads;

/* Takes query, also on failure. Its selection must name no event. */
struct error *threads_make(struct query *query, const struct threads_options *options,
			   struct threads **threads);
void threads_free(struct threads *threads);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Threads, threads_free)

/* Fills the lanes' lists, from a scan of threads->lanes. It is part of threads_make(). */
struct error *threads_read_lanes(struct threads *threads);

static inline struct thread *thread_at(const struct threads *threads, size_t index)
{
	return &g_array_index(threads->threads, struct thread, index);
}
