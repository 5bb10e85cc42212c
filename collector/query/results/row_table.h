/*
 * Sums a query's samples into rows, one for each group and location, and gives them out group by
 * group. A row takes a few bytes, yet many hosts times many functions may be more rows than a
 * query's memory holds. The table then holds a range of groups at a time, and makes another pass
 * over the samples when the reader asks for a group outside it.
 */
#pragma once

#include "collector/query/exec/query.h"

struct row_table_options {
	const char *const *keys;  /* as in struct query_options; they must outlive the table */
	unsigned location_detail; /* if it is 0, a group has one row, with location 0 */
	bool all_events;
	enum total_kind total_kind;
	bool leaves_only;   /* drops the rows that have no samples of their own */
	bool shares_memory; /* with a second table */
};

typedef struct row_table RowTable;

/* Runs query_sum(), after which the query has all of its totals, groups and warnings. */
struct error *row_table_make(struct query *query, const struct row_table_options *options,
			     RowTable **table);
void row_table_free(RowTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RowTable, row_table_free)

/* Read the groups in ascending order, or each may take a pass. *rows holds until the next call. */
struct error *row_table_read(RowTable *table, uint32_t group, const LocationSums **rows);
