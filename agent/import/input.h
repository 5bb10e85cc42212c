/*
 * Opens the files of a recording, and checks their format. The input may be a file, standard input,
 * or a directory of `perf record --threads`.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

struct input_file {
	int fd;
	char *name;
	uint64_t size;
};

typedef struct input {
	GArray *files;       /* struct input_file; the first holds the header */
	uint64_t size;       /* of all files */
	int64_t modified_ns; /* for a pipe, when it ended */
	bool is_chunk;       /* else the first file starts with perf's magic */
	bool is_directory;
	char *path; /* NULL for a pipe */
} Input;

/*
 * A pipe is copied to an unlinked file in scratch_directory. Anything but a perf.data or a chunk
 * gets an error that says what it is.
 */
struct error *input_open(const char *path, const char *scratch_directory, Input **input);
void input_free(Input *input);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Input, input_free)

/* For a header file that was named in place of its directory: adds the data.N beside it. */
struct error *input_add_thread_files(Input *input);

static inline const struct input_file *input_file_at(const Input *input, unsigned index)
{
	return &g_array_index(input->files, struct input_file, index);
}

/* What to call path in a message. */
const char *input_name(const char *path);

#define PERF_MAGIC_SWAPPED "2ELIFREP"

/* Whether bytes could be lines that a program printed. */
bool bytes_are_text(struct span bytes);
