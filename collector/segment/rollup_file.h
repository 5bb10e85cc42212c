/*
 * Reads a rollup file; docs/internals/rollups.md has the layout. It holds slices, each with sums of
 * one day, and ends as a segment does, with a list and the dictionary. Its list is of series.
 */
#pragma once

#include "collector/catalog/rollups.h"
#include "collector/segment/segment.h"

typedef struct series_list {
	GByteArray *texts;
	GArray *series; /* struct series */
} SeriesList;

void series_list_free(SeriesList *list);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SeriesList, series_list_free)

/* When a series has runs within a day or an hour, and when the streams of those runs began. */
struct series_span {
	int64_t start_ns, end_ns;
	int64_t first_origin_ns, last_origin_ns;
};

#define EMPTY_SERIES_SPAN ((struct series_span){ INT64_MAX, INT64_MIN, INT64_MAX, INT64_MIN })

static inline void series_span_add(struct series_span *span, const struct series_span *other)
{
	span->start_ns = MIN(span->start_ns, other->start_ns);
	span->end_ns = MAX(span->end_ns, other->end_ns);
	span->first_origin_ns = MIN(span->first_origin_ns, other->first_origin_ns);
	span->last_origin_ns = MAX(span->last_origin_ns, other->last_origin_ns);
}

/* A cell is a rollup with rows: segment_read_index() reads it. A table of hours may follow it. */
struct cell_extent {
	uint64_t position;
	uint32_t size, hours_size;
};

/* One series in a slice. */
struct slice_member {
	uint32_t series, cohort;
	struct series_span span;
	struct cell_extent cell;
};

/* Consecutive members, summed together. */
struct slice_cohort {
	struct cell_extent cell;
	uint32_t has_cgroups; /* else its sums have NO_STRING for each */
	/* The same sums with folded cgroups, as in query/folded_cgroup.h. Its size is 0 if absent.
	 */
	struct cell_extent services;
};

struct hour_cell {
	uint32_t cohort, hour;
	uint64_t position;
	uint32_t size;
};

struct member_hour {
	uint32_t member, hour;
	struct series_span span;
};

/* One row of a table of hours: the samples of a group, or side-band records of one type. */
struct hour_sum {
	struct hour_key {
		uint32_t member; /* 0, except in a slice's overview */
		uint32_t hour, event, comm, cgroup, stacks_cut, idle;
		uint32_t sideband; /* the type + 1, or 0 for samples */
	} key;
	uint64_t count, amount; /* samples and their period, or records and their loss */
};

/* A slice's table of contents, to which its row in the catalog points. */
typedef struct slice_index {
	GArray *members, *cohorts, *hour_cells;
	GArray *service_hour_cells; /* valid for the cohorts that have services */
	/* The two sections before the index: struct member_hour, and then the overview. */
	uint64_t spans_position, spans_size;
	/*
	 * A table of all members' hours for timelines: without tasks, and of side-bands only loss.
	 */
	uint64_t overview_position, overview_size;
} SliceIndex;

struct slice_index *slice_index_new(void);
void slice_index_free(struct slice_index *index);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SliceIndex, slice_index_free)

static inline struct slice_member *slice_member_at(const struct slice_index *index, unsigned at)
{
	return &g_array_index(index->members, struct slice_member, at);
}

static inline struct slice_cohort *slice_cohort_at(const struct slice_index *index, unsigned at)
{
	return &g_array_index(index->cohorts, struct slice_cohort, at);
}

/* These append one section's content. The arrays are left as they were. */
void series_list_write(Codec *codec, GByteArray *out, const GArray *series);
void slice_index_write(Codec *codec, GByteArray *out, int64_t day, const struct slice_index *index);
void member_hours_write(Codec *codec, GByteArray *out, int64_t day, const GArray *spans);
void hour_sums_write(Codec *codec, GByteArray *out, const GArray *sums);

/* All of these give ERROR_DAMAGED for bytes that are not as they were written. */
struct error *rollup_file_read_series(struct segment_reader *reader, SeriesList **list);

/* series is their number in the file. */
struct error *rollup_file_read_slice(struct segment_reader *reader, int64_t day,
				     struct cell_extent extent, uint32_t series,
				     struct slice_index *index);
struct error *rollup_file_read_spans(struct segment_reader *reader, int64_t day,
				     const struct slice_index *index, GArray *spans);

/* The caller checks each row's member and event. */
struct error *rollup_file_read_hours(struct segment_reader *reader, uint64_t position,
				     uint64_t size, uint32_t strings, GArray *sums);

/* Reads every section of a slice, for --verify. */
struct error *rollup_file_verify_slice(struct segment_reader *reader,
				       const struct block_bounds *bounds, uint32_t series,
				       int64_t day, struct cell_extent extent);
