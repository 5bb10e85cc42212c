/*
 * Scans the runs and rollup files of a query's plan, on every core. It reads the coarsest sums that
 * answer the query. Each sample or rollup group goes through the filter, and what passes is added
 * to the totals and to the stack aggregator.
 */
#pragma once

#include "collector/query/exec/query.h"

/* Whether the plan's rollup files have all that a scan with this filter needs. */
bool scan_has_cells(const struct query *query, const struct filter *filter,
		    const struct buckets *buckets);

/* Adds the sums to totals. A damaged object is left out and entered in the query's damaged. */
struct error *scan_run(const struct query *query, const struct query_options *options,
		       struct totals *totals);
