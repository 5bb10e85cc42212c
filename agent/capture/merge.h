/*
 * Merges the rings' records into time order, and holds back those that an earlier record may yet
 * overtake.
 */
#pragma once

#include "agent/capture/drain.h"
#include "shared/perf/record.h"

typedef struct merge Merge;

Merge *merge_new(void);
void merge_free(Merge *merge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Merge, merge_free)

/* Borrows the batch's records until merge_hold(). */
void merge_add(Merge *merge, const struct drain_batch *batch);

/* Takes the earliest record, if it is from before limit. Equal times keep their order. */
bool merge_next(Merge *merge, uint64_t limit, struct record *record);

/* Copies the records that are left, so that what was added may be reused. */
void merge_hold(Merge *merge);

bool merge_is_empty(const Merge *merge);
