/*
 * Loads a BPF filter that tracks the target's processes and their descendants, so that a counter of
 * a whole CPU samples only them. Unlike a task's own counter, that one carries its period over from
 * task to task, so it misses no short tasks, and a set-user-id program does not lose it.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "agent/bpf/task_filter_abi.h"
#include "shared/error.h"

typedef struct task_filter TaskFilter;

/* Fails without the rights (CAP_BPF and CAP_PERFMON), or before Linux 5.13 with BTF. */
struct error *task_filter_load(TaskFilter **filter);
void task_filter_free(TaskFilter *filter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TaskFilter, task_filter_free)

/* Lets the process and its later descendants pass: at once, or from its next exec on. */
struct error *task_filter_add(TaskFilter *filter, int pidfd, bool from_exec);

/* Follows task_filter_add() for processes that have several threads already. */
struct error *task_filter_mark_threads(TaskFilter *filter);

bool task_filter_has(const TaskFilter *filter, pid_t pid);

/* For PERF_EVENT_IOC_SET_BPF. */
int task_filter_program_fd(const TaskFilter *filter);

/* The map of marks, for other programs that look at the target alone. */
int task_filter_marks_fd(const TaskFilter *filter);

/* Readable while task_filter_take_detached() has something to give. */
int task_filter_detached_fd(const TaskFilter *filter);

/* The struct detached_task that have come since the last call. Borrowed until the next. */
const GArray *task_filter_take_detached(TaskFilter *filter);
