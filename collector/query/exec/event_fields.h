/*
 * Finds which fields the events of a plan have, without a scan. A stream's formats do not change,
 * so one of its chunks tells.
 */
#pragma once

#include "collector/query/exec/filter.h"

/*
 * For a plan of single samples. Sets *event, if it is ALL_EVENTS, to the first event that has one
 * of the fields which the filter reads, if any has.
 */
struct error *event_fields_choose_event(const struct query_plan *plan, const struct filter *filter,
					int *event);

/*
 * Appends a warning for each of the filter's keys that is no field of its event and no label. For
 * its weight that is an ERROR_USAGE. Both list the fields that the event has.
 */
struct error *event_fields_check(const struct query_plan *plan, const struct filter *filter,
				 GPtrArray *warnings);

/* Adds "field_NAME" for the fields of the selected events, as some of the streams have them. */
struct error *event_fields_list(const struct query_plan *plan, GHashTable *keys);
