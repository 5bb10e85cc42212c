/*
 * Opens, advances and stops a recording session: the target, plan, rings, counters, stream and
 * delivery of one `record`.
 */
#pragma once

#include "agent/capture/hotplug.h"
#include "agent/record/settings.h"
#include "agent/record/stream.h"

typedef struct session {
	struct kernel_support support;
	struct time_conv time_conv;
	Cgroups *cgroups;
	Target *target;
	GPtrArray *plan;
	size_t ring_pages; /* as in the settings */
	Buffers *buffers;
	Hotplug *hotplug; /* NULL where all counters follow tasks */
	RingLoss *loss;
	Counters *counters;
	Delivery *delivery;
	Modules *modules;
	Jit *jit;
	Stacks *stacks;
	ProbeFollower *probe_follower;
	KernelWaits *waits; /* NULL unless BPF times the plan's waits */
	Probes *probes;
	PodWatch *pod_watch; /* NULL outside Kubernetes */
	Stream *stream;
	struct stream_settings stream_settings; /* only its labels and chunk limits are valid */
} Session;

/* Starts to record. A command, waiting as command_pid, is recorded from its exec on. */
struct error *session_open(const struct record_settings *settings, pid_t command_pid,
			   Session **session);
void session_free(Session *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, session_free)

/*
 * Starts session->stream at origin, on the session's present counters. running (pid_t) are the
 * processes whose records are synthesized from /proc. settings are copied.
 */
struct error *session_start_stream(Session *session, const struct stream_settings *settings,
				   struct clock_anchor origin, const GArray *running);

/* Makes a plan, and loads what it needs to time waits in the kernel. */
struct error *session_make_plan(Session *session, const struct plan_options *options,
				GPtrArray **plan);

/* Has the kernel walk the stacks of such a plan where it can. */
struct error *session_prepare_stacks(Session *session, const struct plan_options *options,
				     GPtrArray *plan);

/* Call it whenever these counters, which may have no waits, have been opened or reopened. */
struct error *session_connect_waits(Session *session, const Counters *counters);

/* Reopens the counters of tasks that lost them by running a set-user-id program. */
struct error *session_reattach(Session *session);

/* Processes the records in the rings, and cuts a chunk if one is due. */
struct error *session_advance(Session *session);

/* Stops the counters and puts the last chunk in the spool. */
struct error *session_stop(Session *session);
