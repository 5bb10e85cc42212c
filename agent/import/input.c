#include "agent/import/input.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "agent/import/file_kind.h"
#include "shared/chunk/chunk.h"
#include "shared/files.h"
#include "shared/units.h"

enum {
	COPY_BUFFER_SIZE = 256 << 10
};

const char *input_name(const char *path)
{
	return strcmp(path, "-") == 0 ? "standard input" : path;
}

struct error *scratch_file_open(const char *directory, int *fd)
{
	g_autofree char *path = g_build_filename(directory, "import-XXXXXX" TEMPORARY_SUFFIX, NULL);
	*fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
	if (*fd < 0)
		return error_errno(errno, "creating a temporary file in %s", directory);
	unlink(path);
	return NULL;
}

/* Takes fd. */
static struct error *input_add_file(Input *input, int fd, const char *name)
{
	struct stat status = { 0 };
	int failure = fstat(fd, &status) < 0 ? errno : 0;
	struct input_file file = { fd, g_strdup(name), status.st_size };
	g_array_append_val(input->files, file);
	if (failure)
		return error_errno(failure, "reading %s", name);
	if (!S_ISREG(status.st_mode))
		return error_new(ERROR_INVALID, "%s is not a regular file", name);

	int64_t seconds = CLAMP(status.st_mtim.tv_sec, 0, INT64_MAX / NS_PER_SECOND - 1);
	input->modified_ns =
		MAX(input->modified_ns, seconds * NS_PER_SECOND + status.st_mtim.tv_nsec);
	input->size += file.size;
	return NULL;
}

static struct error *input_add_member(Input *input, const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return error_errno(errno, "opening %s", path);
	return input_add_file(input, fd, name);
}

static struct error *input_add_numbered_files(Input *input, const char *directory)
{
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
	if (!listing)
		return error_errno(errno, "listing %s", directory);

	/* Counted first, so that a gap in the numbers is an error and not a silent loss. */
	unsigned count = 0;
	for (const char *name; (name = g_dir_read_name(listing));)
		count += g_regex_match_simple("^data\\.[0-9]+$", name, G_REGEX_RAW, 0);
	for (unsigned i = 0; i < count; i++) {
		g_autofree char *name = g_strdup_printf("data.%u", i);
		TRY(input_add_member(input, directory, name));
	}
	input->is_directory = true;
	return NULL;
}

struct error *input_add_thread_files(Input *input)
{
	if (input->is_directory)
		return NULL;
	g_autofree char *name = input->path ? g_path_get_basename(input->path) : NULL;
	if (g_strcmp0(name, "data") != 0)
		return error_new(ERROR_INVALID,
				 "not a whole recording: this is only the header of "
				 "a `perf record --threads` directory; name the directory");
	g_autofree char *directory = g_path_get_dirname(input->path);
	return input_add_numbered_files(input, directory);
}

static struct error *input_add_directory(Input *input, const char *path)
{
	g_autofree char *header = g_build_filename(path, "data", NULL);
	if (!g_file_test(header, G_FILE_TEST_IS_REGULAR))
		return error_new(ERROR_INVALID,
				 "not a perf.data: it is a directory without the file "
				 "`data` that `perf record --threads` writes");
	TRY(input_add_member(input, path, "data"));
	return input_add_numbered_files(input, path);
}

/* Reads until buffer is full or the pipe ends. */
static struct error *pipe_read(int fd, uint8_t *buffer, size_t capacity, size_t *size)
{
	*size = 0;
	while (*size < capacity) {
		ssize_t count = read(fd, buffer + *size, capacity - *size);
		if (count == 0)
			break;
		if (count < 0 && errno != EINTR)
			return error_errno(errno, "reading");
		*size += MAX(count, 0);
	}
	return NULL;
}

static struct error *pipe_copy_rest(int from, int to)
{
	g_autofree uint8_t *buffer = g_malloc(COPY_BUFFER_SIZE);
	size_t size = 0;
	do {
		TRY(pipe_read(from, buffer, COPY_BUFFER_SIZE, &size));
		TRY(fd_write_all(to, (struct span){ buffer, size }, "a temporary copy"));
	} while (size == COPY_BUFFER_SIZE);
	return NULL;
}

static void ignore_signal(int number)
{
}

/* Ctrl-C is how `perf record -o - | perfleet-agent import -` ends, so the first is perf's alone. */
static struct error *pipe_copy_live_recording(int from, int to)
{
	struct sigaction once = { .sa_handler = ignore_signal, .sa_flags = SA_RESETHAND };
	struct sigaction before;
	sigaction(SIGINT, &once, &before);
	struct error *err = pipe_copy_rest(from, to);
	sigaction(SIGINT, &before, NULL);
	return err;
}

static struct error *input_add_pipe(Input *input, int from, const char *scratch_directory)
{
	if (isatty(from))
		return error_new(ERROR_USAGE,
				 "it is a terminal: name a file, or pipe a recording in");

	uint8_t bytes[FILE_KIND_PREFIX_SIZE];
	struct span prefix = { .data = bytes };
	TRY(pipe_read(from, bytes, sizeof(bytes), &prefix.size));
	TRY(file_kind_check(prefix));

	g_auto(Fd) copy = -1;
	TRY(scratch_file_open(scratch_directory, &copy));
	TRY(fd_write_all(copy, prefix, "a temporary copy"));
	bool live = prefix.size >= PERF_PIPE_HEADER_SIZE &&
		    load_u64(bytes + strlen(PERF_MAGIC)) == PERF_PIPE_HEADER_SIZE;
	TRY(live ? pipe_copy_live_recording(from, copy) : pipe_copy_rest(from, copy));
	TRY(input_add_file(input, g_steal_fd(&copy), "a temporary copy"));
	input->modified_ns = g_get_real_time() * 1000;
	return NULL;
}

static struct error *input_add_path(Input *input, const char *path, const char *scratch_directory)
{
	if (strcmp(path, "-") == 0)
		return input_add_pipe(input, STDIN_FILENO, scratch_directory);

	g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_errno(errno, "cannot open it");
	if (S_ISDIR(status.st_mode))
		return input_add_directory(input, path);
	if (!S_ISREG(status.st_mode))
		return input_add_pipe(input, fd, scratch_directory);
	input->path = g_strdup(path);
	return input_add_file(input, g_steal_fd(&fd), path);
}

static void input_file_clear(void *element)
{
	struct input_file *file = element;
	fd_close(file->fd);
	g_free(file->name);
}

struct error *input_open(const char *path, const char *scratch_directory, Input **out)
{
	g_autoptr(Input) input = g_new0(Input, 1);
	input->files = g_array_new(false, false, sizeof(struct input_file));
	g_array_set_clear_func(input->files, input_file_clear);
	TRY(input_add_path(input, path, scratch_directory));

	const struct input_file *first = input_file_at(input, 0);
	uint8_t bytes[FILE_KIND_PREFIX_SIZE];
	struct span prefix = { bytes, MIN(sizeof(bytes), first->size) };
	TRY(fd_read_at(first->fd, 0, bytes, prefix.size, first->name));
	TRY(file_kind_check(prefix));
	input->is_chunk = chunk_has_magic(prefix);
	*out = g_steal_pointer(&input);
	return NULL;
}

void input_free(Input *input)
{
	if (!input)
		return;
	g_array_unref(input->files);
	g_free(input->path);
	g_free(input);
}
