/*
 * Notices CPUs that have come online. The kernel ends the counters of a CPU that goes offline for
 * good, unless they follow a task, so those must be opened again.
 */
#pragma once

#include "agent/capture/ring.h"

typedef struct hotplug Hotplug;

/* rings outlives it. */
Hotplug *hotplug_new(const GArray *rings);
void hotplug_free(Hotplug *hotplug);

/* Readable when a device has changed; -1 where the kernel's news does not reach the agent. */
int hotplug_fd(const Hotplug *hotplug);

/* Takes the news, and says whether any was of a CPU. */
bool hotplug_has_news(Hotplug *hotplug);

/* Whether a CPU that has no ring has been added to the machine since the last call. */
bool hotplug_cpus_added(Hotplug *hotplug);

/* Whether the ring's CPU is online, and has been offline since the last call or hotplug_new(). */
bool hotplug_cpu_returned(Hotplug *hotplug, unsigned ring_index);
