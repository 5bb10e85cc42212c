/*
 * Divides streams into cohorts, whose samples are summed together. A cohort has one list of events,
 * and agrees in all labels but those with the most values. So a label that differs on each host
 * does not keep hosts apart, and a filter on a label with few values takes whole cohorts.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct cohort_member {
	const char *labels, *events; /* JSON, as in the catalog */
	uint32_t cohort;
};

/* Sets each member's cohort, and returns their number. Only differing events exceed the limit. */
uint32_t cohorts_assign(struct cohort_member *members, size_t count, uint32_t limit);
