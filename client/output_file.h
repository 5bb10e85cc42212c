/* A file that appears under its name only once it is whole. */
#pragma once

#include "shared/files.h"

typedef struct output_file {
	int fd;
	char *path;
	char *temporary; /* NULL where fd is a pipe or a device, which is written as it is */
} OutputFile;

#define OUTPUT_FILE_INIT ((struct output_file){ .fd = -1 })

/* "-" is standard output. A new file is private to its owner, as perf record makes them. */
struct error *output_file_open(const char *path, struct output_file *file);

/* A file that had the name becomes PATH.old, as with perf record. */
struct error *output_file_commit(struct output_file *file);

/* Removes what was not committed. */
void output_file_clear(struct output_file *file);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OutputFile, output_file_clear)
