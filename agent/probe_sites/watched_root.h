/* Knows where a probe's path leads in one root directory, and notices when that changes. */
#pragma once

#include "agent/probe_sites/attached_files.h"
#include "agent/probe_sites/entry_watches.h"
#include "agent/probe_sites/root.h"

typedef struct watched_root {
	struct root_id id;
	pid_t pid; /* a process that has it, or 0 if it is the agent's own */
	int fd;
	char *location;       /* its own path, with which /proc starts the paths of a chroot */
	const char *wanted;   /* an absolute path or a bare name */
	GPtrArray *paths;     /* the absolute path, or where the bare name was found */
	GHashTable *resolved; /* where those have led so far */
	EntryWatches *watches;
	EntrySet *entries;
	bool in_use; /* for its owner */
} WatchedRoot;

/*
 * NULL if the process is gone. A pid of 0 is the agent. wanted and watches outlive the result.
 * Without watches it looks up no path, and only matches mappings.
 */
WatchedRoot *watched_root_new(pid_t pid, const char *wanted, EntryWatches *watches);
void watched_root_free(WatchedRoot *root);

/* Adds a place where a bare name has turned up. True if that is new. */
bool watched_root_add_path(WatchedRoot *root, const char *path);

typedef void file_visitor(void *context, const struct found_file *file);

/* Visits the files that the paths lead to now, and watches the way to them. */
void watched_root_scan(WatchedRoot *root, file_visitor *visit, void *context);

/*
 * If a mapping with this path is of the wanted file, or was until that was replaced, returns its
 * path within the root, which the caller frees. Else NULL.
 */
char *watched_root_match(const WatchedRoot *root, const char *mapped_path);
