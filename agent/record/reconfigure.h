/*
 * Changes a session's counters while it records: at a reload of the settings, and when CPUs or the
 * target's cgroup come back. New events or rings need a new stream, which starts at the instant at
 * which the old one ends.
 */
#pragma once

#include "agent/record/session.h"

/*
 * Switches to a stream with the new events, speeds, labels and chunk limits. The old stream goes on
 * if nothing has changed, or if the settings cannot be applied; *refusal then says why.
 */
struct error *reconfigure_reload(Session *session, const struct record_settings *settings,
				 struct error **refusal);

/* Opens counters in a recreated cgroup and, with check_cpus, on returned and added CPUs. */
struct error *reconfigure_follow_host(Session *session, bool check_cpus);
