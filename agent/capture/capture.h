/* Everything that one `record` holds open, from its first counter to its last acknowledgement. */
#pragma once

#include "agent/capture/hotplug.h"
#include "agent/capture/plan.h"
#include "agent/capture/stream.h"

struct record_settings {
	struct stream_settings stream;
	struct plan_options plan;
	struct target_options target;
	char **command;       /* or NULL. With another target, it only says how long to record. */
	uint64_t duration_ns; /* 0 for no end */
	size_t ring_pages;    /* 0 for the default */
};

typedef struct capture {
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
	Stream *stream;
	struct stream_settings stream_settings; /* the stream's labels and cuts alone */
} Capture;

/* Starts to record. A command, waiting as command_pid, is recorded from its exec on. */
struct error *capture_open(const struct record_settings *settings, pid_t command_pid,
			   Capture **capture);
void capture_free(Capture *capture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Capture, capture_free)

/* Gives new counters to the tasks that a set-user-id program has cost theirs. */
struct error *capture_adopt(Capture *capture);

/* Takes in what the rings hold, and cuts a chunk if one is due. */
struct error *capture_advance(Capture *capture);

/* Opens counters on CPUs that have come online or were added, and in a cgroup made again. */
struct error *capture_follow_changes(Capture *capture, bool check_cpus);

/*
 * Ends the stream and starts one with new events, speeds, labels and cuts at the same instant. If
 * those cannot be had, says why in *refusal, and the old stream goes on. So it does if nothing
 * has changed.
 */
struct error *capture_reload(Capture *capture, const struct record_settings *settings,
			     struct error **refusal);

/* Stops the counters and puts the last chunk in the spool. */
struct error *capture_stop(Capture *capture);
