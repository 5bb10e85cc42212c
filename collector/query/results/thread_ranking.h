/* Finds the threads that have selected samples, and puts those first that explain a delay. */
#pragma once

#include "collector/query/results/whole_waits.h"

struct thread_id {
	const char *host; /* the plan's */
	uint32_t pid, tid;
};

/* Its sums are of the selected samples. */
struct ranked_thread {
	struct thread_id id;
	struct sum waits;
	uint64_t idle_ns;  /* the part of the waits that was for work */
	uint64_t timer_ns; /* the part of the rest that it slept by choice */
	uint64_t cpu_ns;
	bool idle;
};

/* Runs the query. Gives struct ranked_thread, the most interesting first. */
struct error *threads_rank(struct query *query, GArray **threads);

/* The event whose samples show that a stream's threads ran: its first clock, or else cycles. */
struct cpu_event {
	int index;        /* in the stream, or -1 */
	bool is_clock;    /* a period is the time that its sample stands for */
	uint64_t tick_ns; /* otherwise this is, or 0 where it is unknown */
};

struct cpu_event cpu_event_of(const struct plan_stream *stream);

static inline uint64_t cpu_event_time(const struct cpu_event *event, uint64_t period)
{
	return event->is_clock ? period : event->tick_ns;
}
