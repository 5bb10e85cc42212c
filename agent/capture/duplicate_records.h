/*
 * Detects duplicate records from a thread that has two counters of one event on one CPU, its own
 * and an inherited one. Only the counter that wrote the thread's first record is kept.
 */
#pragma once

#include "shared/perf/record.h"

typedef struct duplicate_records DuplicateRecords;

DuplicateRecords *duplicate_records_new(void);
void duplicate_records_free(DuplicateRecords *duplicates);

/* Whether a live record of event comes from another counter than the one chosen for its thread. */
bool duplicate_records_check(DuplicateRecords *duplicates, const struct event *event,
			     const struct record *record);

/* Forgets the threads that had ended at the call before. */
void duplicate_records_sweep(DuplicateRecords *duplicates);
