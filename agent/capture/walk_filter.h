/*
 * The kernel applies a tracepoint's filter only after the tracepoint's programs have run. This
 * program tests it beforehand, so that rejected hits are not walked.
 */
#pragma once

#include "agent/bpf/filter_abi.h"

typedef struct walk_filter WalkFilter;

/* walker_fd is the program for the hits that pass. NULL if the kernel refuses it. */
WalkFilter *walk_filter_load(const struct compiled_filter *compiled, int walker_fd);
void walk_filter_free(WalkFilter *filter);

/* For PERF_EVENT_IOC_SET_BPF. It walks only as long as the filter lives. */
int walk_filter_program_fd(const WalkFilter *filter);
