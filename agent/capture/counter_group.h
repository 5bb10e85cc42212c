/*
 * Opens, reads and closes the kernel's counters for one group of events: one perf event descriptor
 * for each member, CPU and thread.
 */
#pragma once

#include "agent/capture/ring.h"
#include "agent/events/spec.h"

/* The task or cgroup, and the CPU, that a group is opened on. */
struct counter_scope {
	pid_t tid;     /* or -1 for all that runs on the CPU */
	int cgroup_fd; /* or -1 */
	int filter_fd; /* a BPF program that decides which samples are taken, or -1 */
	int walker_fd; /* in its place, for an event whose stacks are walked in the kernel */
	const struct ring *ring;
	unsigned ring_index;
	bool at_exec;    /* they start when the thread execs, and not at once */
	bool reattached; /* the thread has lost its inherited counters to a set-user-id program */
};

struct counter_reading {
	uint64_t value, enabled_ns, running_ns;
	uint64_t lost; /* records that found the ring full, as far as the kernel tells */
};

struct open_counter {
	struct counter identity; /* as chunks list it */
	uint64_t own_id;         /* in its records; differs from identity.id if reattached */
	int fd;
	unsigned member;
	bool reattached;
	uint64_t ended_at;                /* when it was seen to have no task left, or 0 */
	uint64_t lost;                    /* as last read for ring_loss.h */
	struct counter_reading accounted; /* as last read for unsampled.h */
	uint64_t skipped_ns;              /* the same */
};

/* Counted by reference: a group that a reload leaves unchanged goes on counting. */
typedef struct counter_group {
	GPtrArray *specs;
	GArray *counters; /* struct open_counter */
	bool closed;      /* for good */
} CounterGroup;

CounterGroup *counter_group_new(GPtrArray *specs);
CounterGroup *counter_group_ref(CounterGroup *group);
void counter_group_unref(CounterGroup *group);

static inline const struct event_spec *counter_group_leader(const CounterGroup *group)
{
	return group->specs->pdata[0];
}

/* Opens all members or none. A thread that has ended, or a CPU that is offline, is no failure. */
struct error *counter_group_open(CounterGroup *group, const struct counter_scope *scope);

/* The error that counter_group_open() gives when the agent has run out of descriptors. */
struct error *counter_group_descriptor_error(const CounterGroup *group);

void counter_group_close_ring(CounterGroup *group, unsigned ring_index);
void counter_group_close_ended(CounterGroup *group, uint64_t time);
void counter_group_enable(CounterGroup *group);
void counter_group_disable(CounterGroup *group);
void counter_group_close(CounterGroup *group);
void counter_group_reset(CounterGroup *group);

/* False if the kernel gives nothing, as for a pinned group that has lost the PMU. */
bool counter_group_read(const CounterGroup *group, const struct open_counter *counter,
			struct counter_reading *reading);

/* Whether its loss can read too low: the kernel hides it while an inherited copy lives. */
bool counter_group_hides_loss(const CounterGroup *group);
