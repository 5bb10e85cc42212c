/*
 * Sums trees of frames into a row for each group and place. Many hosts times many functions may be
 * more rows than a query's memory holds. The table then puts groups off until a later pass over the
 * samples, so that a report need keep only the best rows of each pass.
 */
#pragma once

#include "collector/query/folder.h"

struct report_row {
	uint32_t group, place;
	struct sum self;
	uint64_t total; /* the period with callees; recursion counts once */
};

typedef struct row_table RowTable;

RowTable *row_table_new(Budget *budget);
void row_table_free(RowTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RowTable, row_table_free)

/* Groups and places must keep their numbers from pass to pass. */
struct tree_consumer row_table_consumer(RowTable *table);

/* The whole rows of the pass's groups. The caller frees them, and charges what it keeps. */
GArray *row_table_end_pass(RowTable *table);

/* After a pass, whether it has put off any groups. */
bool row_table_needs_pass(const RowTable *table);
