/*
 * A thread can have two counters of one event on one CPU, its own and an inherited one. The first
 * that is heard from speaks for it.
 */
#pragma once

#include "shared/perf/record.h"

typedef struct duplicates Duplicates;

Duplicates *duplicates_new(void);
void duplicates_free(Duplicates *duplicates);

/* Whether a live record of event comes from a counter that does not speak for its thread. */
bool duplicates_check(Duplicates *duplicates, const struct event *event,
		      const struct record *record);

/* Forgets the threads that had ended at the call before. */
void duplicates_sweep(Duplicates *duplicates);
