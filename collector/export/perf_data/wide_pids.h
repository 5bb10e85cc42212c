/*
 * Renumbers the pids and tids of a wide download, as its records leave. Unlike a PidMap, it keeps
 * nothing for a single number. The first STRIDED_SPACES pid spaces each add a multiple of
 * PID_STRIDE. The others get pages of consecutive numbers, from the upper half of each stride.
 */
#pragma once

#include "shared/perf/record.h"

typedef struct wide_pids WidePids;

WidePids *wide_pids_new(unsigned space_count);
void wide_pids_free(WidePids *pids);

/* 0 and PERF_NO_ID are never renumbered. This gives a stand-in for them that is. */
static inline uint32_t wide_pids_make_own(uint32_t id)
{
	return id == 0 ? PERF_NO_ID - 1 : id == PERF_NO_ID ? PERF_NO_ID - 2 : id;
}

/* Changes a record that a translator has written for this pid space. */
struct error *wide_pids_renumber(WidePids *pids, uint32_t space, uint8_t *record);

/* For a pid space that has no more records. */
void wide_pids_forget(WidePids *pids, uint32_t space);

size_t wide_pids_memory(const WidePids *pids);
