/*
 * Scans the runs of a query's plan, on every core. It reads a run's rollup where that answers the
 * query, and otherwise its blocks. Each sample or rollup group goes through the filter, and what
 * passes is added to the totals and to the stack aggregator.
 */
#pragma once

#include "collector/query/exec/query.h"

/* Adds the sums to totals. A damaged object is left out and entered in the query's damaged. */
struct error *scan_run(const struct query *query, const struct query_options *options,
		       struct totals *totals);
