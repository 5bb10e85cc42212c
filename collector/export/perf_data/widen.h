/*
 * Converts samples to a layout with more fields. Hosts may record one event with different fields
 * and speeds, and the download's event has the fields of all.
 */
#pragma once

#include "shared/perf/sample.h"

/* Makes attr able to hold the samples of other too, with their periods. */
void attr_widen(struct perf_event_attr *attr, const struct perf_event_attr *other);

/* Whether a sample of a is one of b as it stands, but for a cgroup that b leaves out. */
bool attr_same_layout(const struct perf_event_attr *a, const struct perf_event_attr *b);

/*
 * Appends sample as a record of wide, whose attr was widened by that of the sample's event, and
 * may leave out its stack or cgroup. Missing fields are zero, and a missing stack is the sample's
 * own address.
 */
struct error *sample_write_wide(GByteArray *out, const struct sample *sample,
				const struct event *wide);
