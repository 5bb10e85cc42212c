/*
 * Keeps the files that one probe is attached to, each once, and those that it has refused, so that
 * each is refused once.
 */
#pragma once

#include <signal.h>

#include "agent/probe_sites/probe_name.h"
#include "agent/probe_sites/site.h"

enum {
	PROBE_FILES_MAX = 64, /* that one probe is attached to at a time */
};

/*
 * The kernel sends it when somebody opens a probed file for writing, and holds the writer until
 * the file's sites have been dropped.
 */
#define PROBE_WRITER_SIGNAL SIGURG

struct probe_site_hooks {
	void *context;
	/*
	 * Attaches to a site, which stays valid until it is dropped. *attachment is the hook's own.
	 * After an error, the file's other sites are dropped too.
	 */
	struct error *(*add)(void *context, const struct probe_site *site, void **attachment);
	void (*drop)(void *context, void *attachment);
};

typedef struct attached_files AttachedFiles;

/* name outlives the result. */
AttachedFiles *attached_files_new(const ProbeName *name, const struct probe_site_hooks *hooks,
				  bool unsafe_returns);
void attached_files_free(AttachedFiles *files);

struct found_file {
	int fd;
	const char *path; /* within its root */
	pid_t pid;        /* a process in that root, or 0 for the agent's own root */
};

/*
 * Attaches to the file unless it is known, and marks it as used. ERROR_UNAVAILABLE, while it is
 * being written or too many are attached, is the only error that a file gets more than once.
 */
struct error *attached_files_add(AttachedFiles *files, const struct found_file *found);

unsigned attached_files_count(const AttachedFiles *files);

/* Forgets the files that are being overwritten in place. True if any was attached. */
bool attached_files_drop_overwritten(AttachedFiles *files);

/* Marks the files that any of the processes (pid_t) maps. It reads /proc only for unmarked ones. */
void attached_files_mark_mapped(AttachedFiles *files, const GArray *pids);

/*
 * Drops the files that have had no mark for two sweeps, so that a service that restarts keeps its
 * probe, and clears the marks.
 */
void attached_files_sweep(AttachedFiles *files);
