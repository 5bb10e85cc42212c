/* The kernel's counters for one group of events: one for each member, CPU and thread. */
#pragma once

#include "agent/capture/event_spec.h"
#include "agent/capture/ring.h"

/* Where counters count. */
struct site {
	pid_t tid;     /* or -1 for all that runs on the CPU */
	int cgroup_fd; /* or -1 */
	const struct ring *ring;
	unsigned ring_index;
	bool at_exec; /* they start when the thread execs, and not at once */
};

struct open_counter {
	struct counter identity;
	int fd;
	unsigned member;
	uint64_t lost; /* as last read */
};

/* Counted by reference: a group that a reload leaves unchanged goes on counting. */
typedef struct counter_group {
	GPtrArray *specs;
	GArray *counters; /* struct open_counter */
} CounterGroup;

CounterGroup *counter_group_new(GPtrArray *specs);
CounterGroup *counter_group_ref(CounterGroup *group);
void counter_group_unref(CounterGroup *group);

static inline const struct event_spec *counter_group_leader(const CounterGroup *group)
{
	return group->specs->pdata[0];
}

/* Opens all members or none. A thread that has ended, or a CPU that is offline, is no failure. */
struct error *counter_group_open(CounterGroup *group, const struct site *site);

void counter_group_close_ring(CounterGroup *group, unsigned ring_index);
void counter_group_disable(CounterGroup *group);

/* How many of the counter's records found the ring full, as far as the kernel tells. */
uint64_t counter_group_read_lost(const CounterGroup *group, const struct open_counter *counter);

/* Whether that can be too little: the kernel hides it while an inherited copy of the group lives.
 */
bool counter_group_hides_loss(const CounterGroup *group);
