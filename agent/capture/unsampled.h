/*
 * Measures, for each event of a stream, the target's CPU time that no sample stands for:
 * - the time that a hardware counter was off the PMU;
 * - for an event that advances with time and has a counter in each task, what each task ran after
 *   its last sample, and the set-user-id programs from which the kernel took the counter.
 */
#pragma once

#include "agent/capture/counters.h"
#include "agent/pipeline/pipeline.h"

typedef struct unsampled Unsampled;

/* Measures from now on. counters outlives it. */
Unsampled *unsampled_new(Counters *counters);
void unsampled_free(Unsampled *unsampled);

/* Reads the counters: before a report, and before any of them is closed. */
void unsampled_read_counters(Unsampled *unsampled);

/* Takes every batch that is drained, to learn how much of the counts has samples. */
void unsampled_see_batch(Unsampled *unsampled, const struct drain_batch *batch);

/* Adds what is new to the open chunk. A batch must have been drained since the last reading. */
void unsampled_report(Unsampled *unsampled, Pipeline *pipeline);
