/*
 * Changes a session's counters while it records: at a reload, for a burst, and when CPUs or the
 * target's cgroup come back. New events or rings need a new stream, which starts at the instant at
 * which the old one ends.
 */
#pragma once

#include "agent/record/session.h"

/*
 * Switches to a stream with the new events, speeds, labels and chunk limits. It opens the counters
 * now, and switches at instant (of host_clock_now()) or as soon as it can. With an instant of 0,
 * the old stream goes on if nothing has changed. It also does if the settings cannot be applied;
 * *refusal then says why.
 */
struct error *reconfigure_switch(Session *session, const struct record_settings *settings,
				 uint64_t instant, struct error **refusal);

/* Does the slow part of such a switch ahead of it, by loading BPF programs. The error is a refusal.
 */
struct error *reconfigure_prepare(Session *session, const struct record_settings *settings);

/* Frees whatever those two have loaded, and the present plan does not need. */
void reconfigure_release(Session *session);

/*
 * Closes an event's counters without a switch, unless they run at the speed kept. The event gives
 * no samples until the next switch.
 */
struct error *reconfigure_close(Session *session, const char *name, struct speed kept);

/* Opens counters in a recreated cgroup and, with check_cpus, on returned and added CPUs. */
struct error *reconfigure_follow_host(Session *session, bool check_cpus);
