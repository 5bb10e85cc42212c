/*
 * Measures the time of the ticks that the kernel drops without a trace, because they interrupt a
 * BPF program: the walk for another event, or any other tool's program for a tracepoint or kprobe.
 */
#pragma once

#include "agent/bpf/kernel.bpf.h"
#include "agent/bpf/walk_state.bpf.h"

enum {
	CLOCK_PERIOD_MIN_NS = 10000, /* the kernel's */
	HANDLER_NS = 20000,          /* from here until the timer is set again, at most */
	/* A longer gap means that the machine stood still while the last tick was served. */
	SKIPPED_IN_A_ROW_MAX = 32,
};

/* The agent sets its size. */
SHARED_ARRAY(clocks, struct clock_ticks, 1);

/* A timer that fires late passes over the ticks that were due meanwhile. Those are not counted. */
static __always_inline void count_skipped_ticks(struct bpf_perf_event_data_kern *context,
						bool in_target)
{
	struct perf_event *event = BPF_CORE_READ(context, event);
	__u64 id = BPF_CORE_READ(event, id);
	struct clock_ticks *clock = array_at(&clocks, bpf_get_smp_processor_id() * CLOCKS_PER_CPU +
							      id % CLOCKS_PER_CPU);
	struct bpf_perf_event_value reading;
	if (!clock || clock->id != id ||
	    bpf_perf_prog_read_value((void *)context, &reading, sizeof(reading)) != 0)
		return;

	__u64 period = BPF_CORE_READ(event, hw.sample_period);
	__u64 late = bpf_ktime_get_ns() - BPF_CORE_READ(event, hw.hrtimer._softexpires);
	period = period < CLOCK_PERIOD_MIN_NS ? CLOCK_PERIOD_MIN_NS : period;
	__u64 due = reading.counter - late;
	__s64 gap = due - clock->next_due + period / 2;
	if (clock->next_due && gap > 0 && (__u64)gap < SKIPPED_IN_A_ROW_MAX * period && in_target)
		clock->skipped_ns += gap - (__u64)gap % period;
	clock->next_due = due + ((late + HANDLER_NS) / period + 1) * period;
}
