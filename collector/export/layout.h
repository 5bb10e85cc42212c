/* What stands before and after the merged records, in each of perf.data's two layouts. */
#pragma once

#include "collector/export/translator.h"

/* The usual file. Its header gives the size of the records, and its features follow them. */
void layout_file(const Survey *survey, uint64_t records_size, const struct summary *summary,
		 GByteArray *before, GByteArray *after);

/* What perf reads from a pipe. */
void layout_pipe(const Survey *survey, GByteArray *before);
