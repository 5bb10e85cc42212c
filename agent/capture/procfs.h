/* What /proc tells of running processes. Whatever has ended or is hidden is left out. */
#pragma once

#include <sys/types.h>

#include "shared/perf/sideband.h"

/* Whether /proc uses the pids that this process sees; not so after a bare `unshare --pid`. */
bool procfs_is_own(void);

/* Whether some of the host's processes may be outside this process's pid namespace. */
bool procfs_in_pid_namespace(void);

/* Both append to an array of pid_t. */
void procfs_list_processes(GArray *pids);
void procfs_list_threads(pid_t pid, GArray *tids);

/* The process that a thread belongs to, or 0. */
pid_t procfs_process_of(pid_t tid);

/* Whether the process exists and has a thread that has not ended. */
bool procfs_is_running(pid_t pid);

/* Appends a COMM record for each thread and an MMAP2 for each executable mapping. */
void procfs_describe(pid_t pid, GByteArray *out);

/* Reads a line of /proc/PID/maps, if it is executable. The record borrows its path. */
bool procfs_parse_mapping(const char *line, struct mmap_record *mmap);
