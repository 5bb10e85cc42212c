/*
 * Writes a rollup file: slice by slice, in each cohort by cohort, and in each first the members and
 * then the cells of its hours. It works out by itself what follows from the members' sums.
 */
#pragma once

#include "collector/segment/rollup_file.h"
#include "collector/segment/segment_writer.h"

/* Adds up rows of a table of hours that have the same key. */
typedef struct hour_table {
	struct interner keys;
	GArray *sums; /* struct hour_sum */
} HourTable;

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

typedef struct rollup_writer RollupWriter;

/* fd is an empty file. on_growth is called as for a segment. */
RollupWriter *rollup_writer_new(int fd, segment_growth_handler *on_growth, void *context);
void rollup_writer_free(RollupWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RollupWriter, rollup_writer_free)

/* The members of one cohort must have the same events. */
struct error *rollup_writer_add_member(RollupWriter *writer, const struct series *series,
				       MemberSums *sums);

/* Whether the cohort keeps its cgroups, which it does not if few of its members share them. */
bool rollup_writer_has_cgroups(const RollupWriter *writer);
void rollup_writer_drop_cgroups(RollupWriter *writer);

struct error *rollup_writer_add_hour(RollupWriter *writer, unsigned hour, Rollup *cell);
struct error *rollup_writer_end_cohort(RollupWriter *writer);

/* Tells where the slice's index lies. */
struct error *rollup_writer_end_slice(RollupWriter *writer, int64_t day, struct cell_extent *index);

size_t rollup_writer_memory(const RollupWriter *writer);

/* Tells the file's size. */
struct error *rollup_writer_finish(RollupWriter *writer, const struct dictionary *dictionary,
				   uint64_t *size);
