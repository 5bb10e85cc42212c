/*
 * This stage turns the records of the BPF programs that time waits into calls of open_waits.h. Each
 * is the raw data of a sample of offcpu-time, which has a stack or none.
 */
#pragma once

/* The stacks and totals that later records of each thread refer to. It outlasts a reload. */
typedef struct wait_history WaitHistory;

/* kallsyms tells the scheduler's frames from those of the BPF programs above them. */
WaitHistory *wait_history_new(const char *kallsyms);
void wait_history_free(WaitHistory *history);
