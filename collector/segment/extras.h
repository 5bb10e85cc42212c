/* What decoding and rebuilding agree on about the bytes that a block keeps beside its columns. */
#pragma once

#include "collector/segment/column.h"
#include "shared/perf/sample.h"

#define EXTRA_FIELDS                                                                               \
	(~(uint64_t)(NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN |           \
		     PERF_SAMPLE_CGROUP))

static inline bool sample_has_extras(const struct sample *sample)
{
	return sample->event->attr.sample_type & EXTRA_FIELDS;
}

void extras_put(GByteArray *out, const struct sample *sample);
void extras_take(struct cursor *input, struct sample *sample);

/* Hides time, or brings it back, in a record that is no sample: its note has the time. */
void record_toggle_time(uint8_t *record, size_t size, uint64_t time);
