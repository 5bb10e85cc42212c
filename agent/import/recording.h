/*
 * Reads any recording of perf or simpleperf, as metadata and little-endian records in file order.
 */
#pragma once

#include "agent/import/file_header.h"

typedef struct recording {
	const Input *input;
	struct file_layout layout;
	struct metadata metadata; /* grows while records are read */
	struct skipped_bytes skipped;

	RecordStream *stream;
	unsigned file_index; /* of the stream's file in the input */
	uint64_t earlier_files_size;
} Recording;

/* Reads the header. input outlives the recording, and may gain the files that belong to it. */
struct error *recording_open(Input *input, Recording **recording);
void recording_free(Recording *recording);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Recording, recording_free)

/* The record lasts for the call. */
typedef struct error *record_visitor(void *context, const struct record *record);

/*
 * Reads every record, once; afterwards every event has a name. An error, the visitor's too, says
 * where in the file it arose.
 */
struct error *recording_read(Recording *recording, record_visitor *visit, void *context);

/* How many bytes of the input lie before the latest record. */
uint64_t recording_position(const Recording *recording);

/* Warns of what was cut or damaged in a recording that has been read. */
void recording_warn(const Recording *recording, const char *name);
