/*
 * Turns what is known of one thread into spans of its states, as a lane of GET threads shows them.
 * Times count from the start of the selection, and ends are not included.
 */
#pragma once

#include "collector/query/wait_reasons.h"
#include "collector/store/budget.h"

/* A state is a wait_reason, or one of these. */
enum {
	STATE_RUNNING = REASON_NONE,
	STATE_MIXED = REASON_COUNT,
};

/* A span has a share for each state, and then one for the idle waits of each. */
enum {
	IDLE_SHARES = REASON_COUNT,
	SHARE_COUNT = IDLE_SHARES + REASON_COUNT,
};

struct lane_sample {
	uint64_t start, end;
	uint64_t period;
	uint32_t stack;
	uint32_t wait; /* of a single wait: the same for all its pieces */
	uint8_t state;
	bool idle, selected;
};

struct lane_span {
	uint64_t start, end;
	uint64_t shares[SHARE_COUNT];   /* of its time */
	const struct lane_sample *wait; /* NULL unless the span is one wait */
	uint32_t stack;
	uint8_t state;
};

/* The lists of a lane. Each holds struct lane_sample, in any order. */
enum lane_list {
	LANE_WAITS,
	LANE_SUMS,     /* short waits, whose period is spread over the time outside LANE_WAITS */
	LANE_TICKS,    /* CPU samples, each at the end of the time that it stands for */
	LANE_ALIVE,    /* the thread lived, and its waits were recorded */
	LANE_DOUBTS,   /* exceptions to LANE_ALIVE: waits may have been lost */
	LANE_ABSENCES, /* the thread did not exist */
	LANE_LIST_COUNT,
};

struct thread_lane {
	GArray *lists[LANE_LIST_COUNT];
	/* After thread_lane_lay_out(), which also joins the pieces in LANE_WAITS. */
	GArray *spans;
	uint64_t totals[REASON_COUNT];
};

void thread_lane_init(struct thread_lane *lane);
void thread_lane_clear(struct thread_lane *lane);

struct lane_options {
	uint64_t length, step;
	/* For each stack. Neighbouring spans in which the same function ran become one. */
	const uint32_t *functions;
	uint64_t *weights; /* scratch, with a zero for each stack */
	Budget *budget;
};

struct error *thread_lane_lay_out(struct thread_lane *lane, const struct lane_options *options);

static inline struct lane_sample *lane_sample_at(const GArray *list, unsigned index)
{
	return &g_array_index(list, struct lane_sample, index);
}

static inline struct lane_span *lane_span_at(const struct thread_lane *lane, unsigned index)
{
	return &g_array_index(lane->spans, struct lane_span, index);
}
