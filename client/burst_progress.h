/*
 * Shows the progress of a burst on standard error: its counts of hosts, and why a host departs from
 * the order. A terminal gets one line of counts that is updated.
 */
#pragma once

#include <stdbool.h>

#include "shared/json.h"

typedef struct burst_progress {
	bool on_terminal, line_is_open;
	char *counts;     /* the latest that were logged */
	GHashTable *told; /* each host and reason that has been logged */
	unsigned reason_lines;
	int64_t ordered_us; /* on this machine's monotonic clock */
} BurstProgress;

/* Call it as soon as the burst has been ordered. */
BurstProgress burst_progress_start(void);

/* burst is the answer of GET bursts/ID. */
void burst_progress_show(BurstProgress *progress, json_t *burst);

/* Erases the line on a terminal, so that something else can be printed. */
void burst_progress_wipe(BurstProgress *progress);

void burst_progress_clear(BurstProgress *progress);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BurstProgress, burst_progress_clear)
