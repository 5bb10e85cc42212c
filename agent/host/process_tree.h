/*
 * Sums the CPU time of a command's or some processes' descendants from /proc. Unlike a counter,
 * that includes the set-user-id programs among them.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct process_tree ProcessTree;

/* Leaves out the descendants that the processes (pid_t) have now. */
ProcessTree *process_tree_new(const GArray *pids);

/* For the agent's own child, whose time also counts once the agent has waited for it. */
ProcessTree *process_tree_of_command(GPid pid);

void process_tree_free(ProcessTree *tree);

/*
 * In nanoseconds, rounded down to clock ticks. A process whose parent ends takes its time with it.
 * Sets *jumped if the figure cannot be compared with the one before.
 */
uint64_t process_tree_cpu_time(ProcessTree *tree, bool *jumped);
