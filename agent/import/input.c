#include "agent/import/input.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "shared/chunk/chunk.h"
#include "shared/files.h"
#include "shared/units.h"

enum {
	COPY_BUFFER_SIZE = 256 << 10,
	FILE_KIND_PREFIX_SIZE = 512,
};

struct signature {
	size_t offset;
	const char *magic;
	const char *description;
};

#define OLD_FORMAT                                                                                 \
	"in the PERFFILE format of perf before 3.4; convert it with `perf inject -i OLD -o NEW`"

static const struct signature signatures[] = {
	{ 0, "PERFFILE", OLD_FORMAT },
	{ 0, "ELIFFREP", OLD_FORMAT },
	{ 0, "\177ELF", "an ELF file (a program, a library or a core dump)" },
	{ 0, "\x1f\x8b", "compressed with gzip; pipe it through `gzip -dc`" },
	{ 0, "\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through `zstd -dc`" },
	{ 0, "\3757zXZ", "compressed with xz; pipe it through `xz -dc`" },
	{ 0, "BZh", "compressed with bzip2; pipe it through `bzip2 -dc`" },
	{ 0, "\x04\x22\x4d\x18", "compressed with LZ4; pipe it through `lz4 -dc`" },
	{ 0, "PK\3\4", "a zip archive; unpack it first" },
	{ 257, "ustar", "a tar archive; unpack it first" },
	{ 0, "DTiJ", "a jitdump file" },
	{ 0, "SIMPLEPERF", "the output of `simpleperf report-sample`; use the recording itself" },
	{ 0, "\x17\x08\x44tracing", "a trace.dat of trace-cmd" },
};

static bool has_magic(struct span prefix, size_t offset, const char *magic)
{
	size_t size = strlen(magic);
	return prefix.size >= offset + size && memcmp(prefix.data + offset, magic, size) == 0;
}

bool bytes_are_text(struct span bytes)
{
	for (size_t i = 0; i < bytes.size; i++) {
		uint8_t byte = bytes.data[i];
		if (byte < ' ' && !g_ascii_isspace(byte) && byte != '\033')
			return false;
	}
	return true;
}

static const char *file_kind_describe(struct span prefix)
{
	if (prefix.size == 0)
		return "empty";
	for (size_t i = 0; i < G_N_ELEMENTS(signatures); i++) {
		if (has_magic(prefix, signatures[i].offset, signatures[i].magic))
			return signatures[i].description;
	}
	if (bytes_are_text(prefix))
		return "text; use the file that `perf record` wrote, not what perf printed";
	return "of an unknown format, without the magic " PERF_MAGIC " at its start";
}

/* Accepts a perf.data of either byte order and a chunk. The error says what else it is. */
static struct error *file_kind_check(struct span prefix)
{
	if (has_magic(prefix, 0, PERF_MAGIC) || has_magic(prefix, 0, PERF_MAGIC_SWAPPED) ||
	    chunk_has_magic(prefix))
		return NULL;
	return error_new(ERROR_INVALID, "not a perf.data: it is %s", file_kind_describe(prefix));
}

const char *input_name(const char *path)
{
	return strcmp(path, "-") == 0 ? "standard input" : path;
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
	TRY(file_create_scratch(scratch_directory, &copy));
	TRY(fd_write_all(copy, prefix, "a temporary copy"));
	bool live = prefix.size >= PERF_PIPE_HEADER_SIZE &&
		    load_u64(bytes + strlen(PERF_MAGIC)) == PERF_PIPE_HEADER_SIZE;
	TRY(live ? pipe_copy_live_recording(from, copy) : pipe_copy_rest(from, copy));
	TRY(input_add_file(input, fd_steal(&copy), "a temporary copy"));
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
	return input_add_file(input, fd_steal(&fd), path);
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
