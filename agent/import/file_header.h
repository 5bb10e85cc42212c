/* Parses the header of a perf.data, and the sections that it points to. */
#pragma once

#include "agent/import/metadata.h"
#include "agent/import/record_stream.h"

struct file_layout {
	bool pipe_mode;
	bool unfinished;        /* its perf was killed before it wrote the header again */
	bool truncated;         /* the file ends before its records or features do */
	uint64_t missing_bytes; /* of records, in a truncated file */
	struct stream_extent records;
};

/* Fills metadata with what the header holds: in pipe mode, only the byte order. */
struct error *file_header_read(const struct input_file *file, struct file_layout *layout,
			       struct metadata *metadata);
