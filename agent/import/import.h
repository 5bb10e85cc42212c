/*
 * Runs the two commands that read a perf.data, `import` and `dump`. A path of "-" is standard
 * input.
 */
#pragma once

#include "agent/pipeline/stream_settings.h"

/* at_ns, unless NULL, is the fleet time of the first sample. */
struct error *import_run(const char *path, const int64_t *at_ns,
			 const struct stream_settings *settings);

/* Prints a chunk's or a perf.data's records and totals. */
struct error *dump_run(const char *path);
