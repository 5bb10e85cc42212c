/*
 * Reads and checks a whole recording, sorts its records by time, and replays them into a pipeline.
 */
#pragma once

#include "agent/import/loss.h"
#include "agent/import/recording.h"
#include "agent/import/sorter.h"
#include "agent/pipeline/pipeline.h"
#include "shared/chunk/fingerprint.h"

typedef struct ordered_records {
	/* On the recording's clock, without made-up times. All 0 if no record has a time. */
	uint64_t start, first_sample, end;

	uint64_t records;
	uint64_t stack_dumps;     /* records that were left out, since they hold stack memory */
	Fingerprint *fingerprint; /* or NULL */
	Loss loss;
	Sorter *sorter;
} OrderedRecords;

/* Reads all of recording, so that a bad one fails before any of it is sent. */
struct error *ordered_records_read(Recording *recording, const char *scratch_directory,
				   OrderedRecords **ordered);
void ordered_records_free(OrderedRecords *ordered);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OrderedRecords, ordered_records_free)

/* Pushes every record and finishes the pipeline. Works once. */
struct error *ordered_records_replay(OrderedRecords *ordered, Pipeline *pipeline);
