/*
 * Detects CPU hotplug. When a CPU goes offline, the kernel ends its counters for good unless they
 * follow a task, so they must be reopened when it comes back.
 */
#pragma once

#include "agent/capture/ring.h"

typedef struct hotplug Hotplug;

/* rings outlives it. */
Hotplug *hotplug_new(const GArray *rings);
void hotplug_free(Hotplug *hotplug);

/* Readable when a device has changed; -1 where uevents do not reach the agent. */
int hotplug_fd(const Hotplug *hotplug);

/* Reads the waiting uevents, and says whether any may have been about a CPU. */
bool hotplug_read_uevents(Hotplug *hotplug);

/* Whether a CPU that has no ring has been added to the machine since the last call. */
bool hotplug_cpus_added(Hotplug *hotplug);

/* Whether the ring's CPU is online, and has been offline since the last call or hotplug_new(). */
bool hotplug_cpu_returned(Hotplug *hotplug, unsigned ring_index);
