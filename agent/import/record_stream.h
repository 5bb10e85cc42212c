/*
 * Reads the records in one range of a file, in file order, and decompresses those of `perf record
 * -z`.
 */
#pragma once

#include "agent/import/input.h"
#include "shared/perf/record.h"

/* A larger AUXTRACE record comes without its payload; any other is refused. */
enum {
	STREAM_RECORD_MAX_SIZE = 8 << 20
};

struct stream_extent {
	const struct input_file *file;
	uint64_t start, end;
	bool big_endian;
	bool open_ended; /* no header states the end, so the last record may be cut */
};

/* The bytes that a stream could not return as records. */
struct skipped_bytes {
	uint64_t trailing_bytes; /* at the end, and no whole record */
	uint64_t aux_bytes;      /* in AUXTRACE records past the limit */
};

typedef struct record_stream RecordStream;

/* Adds to skipped as it goes. events must know each event before its first record. */
RecordStream *record_stream_new(const struct stream_extent *extent, const EventTable *events,
				struct skipped_bytes *skipped);
void record_stream_free(RecordStream *stream);

/*
 * The record is little-endian and lasts until the next call; at the end it has no bytes. A
 * compressed record comes first, then each record that it completes.
 */
struct error *record_stream_next(RecordStream *stream, struct record *record);

/* Where the latest record, or the compressed one around it, starts in the file. */
uint64_t record_stream_offset(const RecordStream *stream);
