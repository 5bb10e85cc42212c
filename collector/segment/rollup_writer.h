/*
 * Writes a rollup file: slice by slice, in each cohort by cohort, and in each first the members and
 * then the cells of its hours. It works out by itself what follows from the members' sums.
 */
#pragma once

#include "collector/segment/cohort_sums.h"
#include "collector/segment/segment_writer.h"

typedef struct rollup_writer RollupWriter;

/* fd is an empty file. on_growth is called as for a segment. folded_cgroups is as in CohortSums. */
RollupWriter *rollup_writer_new(int fd, const GArray *folded_cgroups,
				segment_growth_handler *on_growth, void *context);
void rollup_writer_free(RollupWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RollupWriter, rollup_writer_free)

/* The members of one cohort must have the same events. */
struct error *rollup_writer_add_member(RollupWriter *writer, const struct series *series,
				       MemberSums *sums, bool has_pods);

/* The sums of the members that the current cohort has so far. */
CohortSums *rollup_writer_cohort(RollupWriter *writer);

struct error *rollup_writer_add_hour(RollupWriter *writer, unsigned hour, CohortHour *cells);
struct error *rollup_writer_end_cohort(RollupWriter *writer);

/* Tells where the slice's index lies. */
struct error *rollup_writer_end_slice(RollupWriter *writer, int64_t day, struct cell_extent *index);

size_t rollup_writer_memory(const RollupWriter *writer);

/* Tells the file's size. */
struct error *rollup_writer_finish(RollupWriter *writer, const struct dictionary *dictionary,
				   uint64_t *size);
