/* Opens one counter, on whichever PMU its CPU has, and finds the attrs that the PMUs accept. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "agent/capture/event_spec.h"

/* The errno for a CPU that is offline, or of a kind of core that lacks the event. */
#define NOT_ON_THIS_CORE ENXIO

/* The attr of a group's member as the kernel gets it. A leader starts disabled. */
struct perf_event_attr counter_attr(const struct event_spec *spec, bool leads);

/* As perf_open(), with attr from counter_attr(spec). */
int counter_open(const struct event_spec *spec, struct perf_event_attr attr, pid_t pid, int cpu,
		 int leader_fd, unsigned long flags);

/*
 * Opens a group of events on trial, and gives up in their attrs what the PMUs refuse and the user
 * did not insist on. So the attrs that are stored are those that counter_open() will open. Fails
 * if no kind of core has the events, and leaves other refusals for counter_open() to meet.
 */
struct error *counter_negotiate(GPtrArray *specs);
