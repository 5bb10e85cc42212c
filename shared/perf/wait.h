/*
 * Says what a sample of offcpu-time knows of its wait. It uses bits of misc and sample fields that
 * stock perf carries and does not interpret. docs/internals/chunk-format.md has the layout.
 */
#pragma once

#include "shared/perf/sample.h"

/* Stored in chunks and segments: never renumber. */
enum wait_state {
	WAIT_UNSTATED = 0,  /* all of the time from a switch out to the next switch in */
	WAIT_ASLEEP = 1,    /* until the thread was woken */
	WAIT_RUNQUEUE = 2,  /* it could run, and had no CPU */
	WAIT_THROTTLED = 3, /* it could run, and its cgroup had used up its quota */
	WAIT_STATE_COUNT,
};

/* The kernel sets none of these bits. */
enum {
	MISC_WAIT_STATE_SHIFT = 3,
	MISC_WAIT_STATE_MASK = 3 << MISC_WAIT_STATE_SHIFT,
	MISC_WAIT_GOES_ON = 1 << 5, /* a later sample has the next part of the same wait */
	MISC_WAIT_SUMMED = 1 << 6,  /* the sample stands for several short waits */
};

#define WAIT_SAMPLE_FIELDS                                                                         \
	(PERF_SAMPLE_WEIGHT | PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_PHYS_ADDR |                    \
	 PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE)

enum {
	WAKER_NAME_SIZE = 16
};

/* A sample's period is the time waited, which ends at the sample's time. */
struct wait_details {
	/*
	 * The time since the wait began, which passes the period if earlier samples have a part of
	 * it. For summed waits, the time since the first of them began.
	 */
	uint64_t elapsed_ns;
	uint32_t waker_pid, waker_tid; /* 0 unless the waker is a thread that the agent can see */
	uint64_t count;                /* of waits: 1 unless they are summed */
	char waker[WAKER_NAME_SIZE];   /* padded with zeros; empty if nobody is known */
};

static inline bool attr_has_wait_details(const struct perf_event_attr *attr)
{
	return (attr->sample_type & WAIT_SAMPLE_FIELDS) == WAIT_SAMPLE_FIELDS;
}

static inline enum wait_state misc_wait_state(uint32_t misc)
{
	return (misc & MISC_WAIT_STATE_MASK) >> MISC_WAIT_STATE_SHIFT;
}

static inline uint16_t misc_with_wait_state(uint16_t misc, enum wait_state state)
{
	return (misc & ~MISC_WAIT_STATE_MASK) | state << MISC_WAIT_STATE_SHIFT;
}

/* The sample borrows details. */
static inline void sample_set_wait(struct sample *sample, const struct wait_details *details)
{
	sample->details =
		(struct span){ (const uint8_t *)details, offsetof(struct wait_details, waker) };
	sample->page_sizes = (struct span){ (const uint8_t *)details->waker, WAKER_NAME_SIZE };
}

/* A sample of offcpu-time that has no details is one whole wait. Its event may be unset. */
static inline struct wait_details sample_wait(const struct sample *sample)
{
	struct wait_details details = { .elapsed_ns = sample->period, .count = 1 };

	if (sample->details.size != offsetof(struct wait_details, waker) ||
	    sample->page_sizes.size != WAKER_NAME_SIZE)
		return details;
	memcpy(&details, sample->details.data, sample->details.size);
	memcpy(details.waker, sample->page_sizes.data, WAKER_NAME_SIZE - 1);
	details.elapsed_ns = MAX(details.elapsed_ns, sample->period);
	details.count = MAX(details.count, 1);
	return details;
}
