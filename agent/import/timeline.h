/* A whole recording, checked and in time order, ready to be replayed into a pipeline. */
#pragma once

#include "agent/import/loss.h"
#include "agent/import/recording.h"
#include "agent/import/sorter.h"
#include "agent/pipeline/pipeline.h"

typedef struct timeline {
	/* On the recording's clock, without made-up times. All 0 if no record has a time. */
	uint64_t start, first_sample, end;

	uint64_t records;
	uint64_t withheld; /* records that were left out, since they hold stack memory */
	Loss loss;
	Sorter *sorter;
} Timeline;

/* Reads all of recording, so that a bad one fails before any of it is sent. */
struct error *timeline_read(Recording *recording, const char *scratch_directory,
			    Timeline **timeline);
void timeline_free(Timeline *timeline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Timeline, timeline_free)

/* Pushes every record and finishes the pipeline. Works once. */
struct error *timeline_replay(Timeline *timeline, Pipeline *pipeline);
