/* Holds the sums of one series or cohort in one day, while a rollup file is written. */
#pragma once

#include "collector/segment/rollup_file.h"

/* Adds up rows of a table of hours that have the same key. */
typedef struct hour_table {
	struct interner keys;
	GArray *sums; /* struct hour_sum */
} HourTable;

HourTable hour_table_new(void);
void hour_table_clear(HourTable *table);
size_t hour_table_memory(const HourTable *table);
void hour_table_add(HourTable *table, const struct hour_sum *sum);

/* What one series has in one day. */
typedef struct member_sums {
	Rollup *cell;
	HourTable hours;
	struct series_span spans[HOURS_PER_DAY];
} MemberSums;

MemberSums *member_sums_new(void);
void member_sums_free(MemberSums *sums);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemberSums, member_sums_free)

/* Adds the rollup of one hour to the cell and to the table of hours. */
void member_sums_add_hour(MemberSums *sums, unsigned hour, const Rollup *rollup);
