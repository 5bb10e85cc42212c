/*
 * Opens one event with perf_event_open(), on whichever PMU its CPU has, and finds fallback attrs
 * that the PMUs accept.
 */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "agent/events/spec.h"

/* The errno for a CPU that is offline, or of a kind of core that lacks the event. */
#define NOT_ON_THIS_CORE ENXIO

/* The attr of a group's member as the kernel gets it. A leader starts disabled. */
struct perf_event_attr event_open_attr(const struct event_spec *spec, bool leads);

/* As sys_perf_event_open(), with attr from event_open_attr(spec). */
int event_open(const struct event_spec *spec, struct perf_event_attr attr, pid_t pid, int cpu,
	       int leader_fd, unsigned long flags);

/*
 * Tries to open a group of events, and drops from their attrs what the PMUs refuse and the user did
 * not insist on. So the attrs that are stored are those that event_open() will open. Fails if no
 * kind of core has the events. Other errors come again at event_open().
 */
struct error *event_open_negotiate(GPtrArray *specs);
