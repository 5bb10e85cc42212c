/* Writes what precedes and follows the merged records, for a perf.data file or for a pipe. */
#pragma once

#include "collector/export/perf_data/translator.h"

/* Writes a file's header, with the size of the records, and the features that follow them. */
void header_write_file(const Prescan *prescan, uint64_t records_size,
		       const struct sample_summary *summary, GByteArray *before, GByteArray *after);

/* Writes the header that perf reads from a pipe. Nothing follows the records there. */
void header_write_pipe(const Prescan *prescan, GByteArray *before);
