/* Loads the BPF programs of one probe, and keeps them attached to its sites. */
#pragma once

#include "agent/events/spec.h"
#include "agent/probe_sites/follower.h"
#include "agent/probes/attacher.h"

/* All of it outlives the probe. */
struct probe_options {
	const Target *target;
	ProbeFollower *follower;
	Attacher *attacher; /* or NULL, to check the sites without attaching */
	int return_notes_fd;
	int walker_fd; /* ENTRY_PROBE, if the event's stacks are walked in the kernel */
};

typedef struct probe Probe;

/* spec is not kept. */
struct error *probe_load(const struct event_spec *spec, const struct probe_options *options,
			 Probe **probe);
void probe_free(Probe *probe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Probe, probe_free)

/* The map of the counters that the samples go to, by CPU. */
int probe_outputs_fd(const Probe *probe);

/* Call it when the target's cgroup has been made anew. False with errno set. */
bool probe_follow_cgroup(Probe *probe);

/* The calls that could not be followed to their returns, since this was last asked. */
uint64_t probe_take_missed(Probe *probe);

/* The hits of its breakpoints, also those in processes outside the target. */
uint64_t probe_count_hits(const Probe *probe);
