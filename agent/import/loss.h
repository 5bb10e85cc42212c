/*
 * Sums a recording's loss, and counts each lost event once. At its end, perf 6.1 and later restate
 * what full rings cost each counter as LOST_SAMPLES at time 0, beside the kernel's LOST records.
 */
#pragma once

#include "shared/perf/sideband.h"

typedef struct loss {
	uint64_t lost_records;
	uint64_t reported;     /* the sum of the LOST records */
	uint64_t restated;     /* the sum of perf's restatements */
	uint64_t lost_samples; /* what the hardware dropped */
	GArray *by_event;
} Loss;

Loss loss_new(void);
void loss_clear(Loss *loss);

/* Takes a LOST or LOST_SAMPLES record. *restates tells whether it is one of perf's own. */
struct error *loss_add(Loss *loss, const EventTable *events, const struct record *record,
		       bool *restates);

static inline uint64_t loss_lost_events(const Loss *loss)
{
	return MAX(loss->reported, loss->restated);
}

/* The restated loss that no LOST record reports, as struct lost_record. The caller frees it. */
GArray *loss_unreported(const Loss *loss);
