/*
 * Reads running processes from /proc: their threads, times and mappings. A process that has ended
 * or is hidden is left out.
 */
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

typedef bool pid_predicate(void *context, pid_t pid);

/*
 * Appends the descendants of pids, parents first. Skips the subtree of a process that takes (which
 * may be NULL) rejects.
 */
void procfs_add_descendants(GArray *pids, pid_predicate *takes, void *context);

struct task_stat {
	char state;
	uint64_t user_ns, system_ns;
	uint64_t children_ns; /* of the descendants that have been waited for */
	uint64_t code_start;  /* of the program; 0 or 1 if it is hidden */
};

/* False if it is gone. A process's times are those of all its threads, past and present. */
bool procfs_process_stat(pid_t pid, struct task_stat *stat);
bool procfs_thread_stat(pid_t pid, pid_t tid, struct task_stat *stat);
bool procfs_parse_stat(const char *text, struct task_stat *stat);

/* Of all CPUs, in clock ticks. */
struct host_time {
	uint64_t busy, idle;
};
bool procfs_host_time(struct host_time *time);

/* The process that a thread belongs to, or 0. */
pid_t procfs_process_of(pid_t tid);

/* Whether the process exists and has a thread that has not ended. */
bool procfs_is_running(pid_t pid);

/* Appends a COMM record for each thread and an MMAP2 for each executable mapping. */
void procfs_synthesize(pid_t pid, GByteArray *out);

/* Appends a struct address_range for each executable mapping. */
void procfs_list_code(pid_t pid, GArray *ranges);

/*
 * Appends a struct mmap_record for each mapping, executable or not. Their paths lie in the result,
 * which the caller frees.
 */
char *procfs_list_mappings(pid_t pid, GArray *mappings);

/* Reads a line of /proc/PID/maps, if it is executable. The record borrows its path. */
bool procfs_parse_mapping(const char *line, struct mmap_record *mmap);
