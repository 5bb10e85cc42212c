/* Sorted runs of timed entries in a temporary file, packed with LZ4, and their merge. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

/* The bytes last for the call. */
typedef struct error *entry_visitor(void *context, uint64_t time, struct span bytes);

typedef struct run_file RunFile;

struct error *run_file_open(const char *directory, RunFile **file);
void run_file_free(RunFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunFile, run_file_free)

/* An entry_visitor that adds to the open run of a RunFile. Times must not fall within a run. */
struct error *run_file_add(void *file, uint64_t time, struct span bytes);
struct error *run_file_end_run(RunFile *file);

unsigned run_file_count(const RunFile *file);

/* Visits the entries of count runs by time, and equal times in the order they were added. */
struct error *run_file_merge(const RunFile *file, unsigned first, unsigned count,
			     entry_visitor *visit, void *context);
