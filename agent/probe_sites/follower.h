/*
 * Finds the sites of probes, and keeps finding them while the recording goes on: in the files that
 * target processes map, also in containers, and in a file that replaces the named one. One thread
 * uses a follower, and the hooks run on that thread.
 */
#pragma once

#include "agent/probe_sites/attached_files.h"
#include "shared/perf/sideband.h"

enum {
	PROBE_ROOTS_MAX = 1024, /* containers and chroots in which one probe's path is watched */
};

/* All of it may be zero: then only the agent's own root is searched at the start. */
struct probe_follower_options {
	void *context;
	/* Appends the processes that are being recorded, as pid_t. */
	void (*list_processes)(void *context, GArray *pids);
	const char *program; /* the command's, which has not started yet; or NULL. Copied. */
};

typedef struct probe_follower ProbeFollower;

ProbeFollower *probe_follower_new(const struct probe_follower_options *options);

void probe_follower_free(ProbeFollower *follower);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProbeFollower, probe_follower_free)

/* For the probes that are added from now on: allows return probes that only may break a program. */
void probe_follower_allow_unsafe(ProbeFollower *follower, bool allowed);

typedef struct followed_probe FollowedProbe;

/*
 * Adds the sites that the probe has now, and fails if a file is found but none can be probed. There
 * may be no site yet, where the file is still to come in a container. Later failures are logged as
 * warnings. name and hooks are copied.
 */
struct error *probe_follower_add(ProbeFollower *follower, const ProbeName *name,
				 const struct probe_site_hooks *hooks, FollowedProbe **probe);

/* Drops all its sites. */
void followed_probe_free(FollowedProbe *probe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FollowedProbe, followed_probe_free)

/* A target process has mapped code. */
void probe_follower_see_mapping(ProbeFollower *follower, const struct mmap_record *mmap);

/*
 * Readable when a file may have been replaced; or -1. Call probe_follower_read_changes() then, and
 * after PROBE_WRITER_SIGNAL.
 */
int probe_follower_fd(const ProbeFollower *follower);
void probe_follower_read_changes(ProbeFollower *follower);

/* Drops the files that have been replaced and that no process uses. Call it once for each chunk. */
void probe_follower_sweep(ProbeFollower *follower);

/* Drops all sites for good, at the end of a recording. */
void probe_follower_stop(ProbeFollower *follower);
