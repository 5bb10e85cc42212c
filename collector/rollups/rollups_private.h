/* Declares a job that writes one rollup file, from segments or from other rollup files. */
#pragma once

#include "collector/catalog/rollups.h"
#include "collector/query/context.h"
#include "collector/rollups/cgroup_folder.h"
#include "collector/rollups/frame_folder.h"
#include "collector/segment/rollup_writer.h"
#include "collector/store/compaction_slots.h"

enum {
	COHORTS_MAX = 16
};

typedef struct rollup_job {
	struct query_context context;
	size_t memory; /* for dictionaries, and as much again for sums */

	GArray *sources;         /* struct stored_object; the job may leave out the last */
	unsigned reading;        /* the source that is at fault if something is damaged */
	GArray *symbol_versions; /* int64_t, for each source */
	GArray *rolled_up;       /* struct segment_day */
	Pins *pins;
	JobSlot *slot;

	struct dictionary *dictionary;
	FrameFolder *folder;
	CgroupFolder *cgroup_folder;
	Reservation reservation;
	int fd;
	RollupWriter *writer;
	GArray *slices; /* struct slice_address */
} RollupJob;

/* job.c. The caller fills in the first three fields. ERROR_CONFLICT if it is to choose again. */
struct error *rollup_job_run(RollupJob *job, struct error *(*write)(RollupJob *job));

/* One source, open for reading. */
typedef struct rollup_source {
	ObjectFile *file;
	struct segment_reader reader;
	struct dictionary *dictionary;
	DictionaryCopier *copier;
	struct run_index *index;
	GArray *rows;
} RollupSource;

struct error *rollup_source_open(RollupJob *job, unsigned number, RollupSource **source);
void rollup_source_free(RollupSource *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RollupSource, rollup_source_free)

/* Reads the index at position into the source's own, and its rows too. */
struct error *rollup_source_read(RollupSource *source, uint64_t position, uint64_t size);

/* Adds the rows that have been read, or only their side-band sums, in the new file's numbers. */
void rollup_source_copy_rows(RollupSource *source, struct rollup_group group,
			     struct stack_sum *rows, Rollup *rollup);
void rollup_source_copy_sidebands(const RollupSource *source, Rollup *rollup);

size_t rollup_source_memory(const RollupSource *source);

/*
 * Tells what the job holds beside its writer and dictionary. ERROR_CONFLICT if it has to give up.
 */
struct error *rollup_job_track(const RollupJob *job, size_t memory);
struct error *rollup_job_add_member(RollupJob *job, const struct series *series, int64_t day,
				    MemberSums *sums);
struct error *rollup_job_end_slice(RollupJob *job, int64_t day);

/* roll_up.c and merge.c. ERROR_LIMIT from a merge means that its sums do not fit into memory. */
struct error *roll_up_segments(RollupJob *job);
struct error *merge_rollup_files(RollupJob *job);
