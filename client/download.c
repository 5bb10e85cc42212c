/* `perfleet download` saves exports to files or standard output, and shows their progress. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "client/commands.h"
#include "client/interrupt.h"
#include "client/terminal.h"
#include "shared/cursor.h"
#include "shared/files.h"
#include "shared/json.h"
#include "shared/log.h"
#include "shared/units.h"

enum {
	PERF_HEADER_SIZE = 104,
	PERF_HEADER_DATA_AT = 40,
};

struct export_format {
	const char *name; /* its route, under export/ */
	const char *file;
	const char *endings[4];    /* of an --output that implies it */
	const char *parameters[5]; /* beside the selection */
	bool is_text;
};

static const struct export_format exports[] = {
	{ "perf.data", "perf.data", { NULL }, { "tag", "stacks", "cgroups" } },
	{ "symbols.tar", "symbols.tar", { ".tar" }, { "tag", "stacks", "cgroups", "dwarf" } },
	{ "folded",
	  "stacks.folded",
	  { ".folded", ".txt" },
	  { "inline", "interpreter", "weight" },
	  true },
	{ "pprof",
	  "profile.pb.gz",
	  { ".pb.gz", ".pprof", ".pgo" },
	  { "inline", "interpreter", "by", "weight" } },
	{ "flamegraph.svg",
	  "flamegraph.svg",
	  { ".svg" },
	  { "inline", "interpreter", "weight" },
	  true },
	{ "firefox.json",
	  "firefox.json",
	  { ".json" },
	  { "inline", "interpreter", "weight" },
	  true },
};
static const struct export_format *const perf_data = &exports[0];
static const struct export_format *const symbols_tar = &exports[1];

/* The parameters that only some exports take, and their flags. */
static const char *const own_parameters[][2] = {
	{ "tag", "--tag" },         { "by", "--by" },
	{ "dwarf", "--no-dwarf" },  { "stacks", "--no-stacks" },
	{ "cgroups", "--cgroups" }, { "inline", "--inline" },
	{ "weight", "--weight" },   { "interpreter", "--no-interpreter" }
};

/* A file that appears under its name only once it is whole. */
typedef struct output_file {
	int fd;
	char *path;
	char *temporary; /* NULL where fd is a pipe or a device, which is written as it is */
} OutputFile;

#define OUTPUT_FILE_INIT ((struct output_file){ .fd = -1 })

/* "-" is standard output. A new file is private to its owner, as perf record makes them. */
static struct error *output_file_open(const char *path, struct output_file *file)
{
	struct stat status;

	if (g_str_equal(path, "-") || g_str_equal(path, "/dev/stdout")) {
		file->path = g_strdup("standard output");
		file->fd = dup(STDOUT_FILENO);
	} else if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
		file->path = g_strdup(path);
		file->fd = open(path, O_WRONLY | O_NOCTTY);
	} else {
		/* A symbolic link stays one. */
		file->path = realpath(path, NULL) ?: g_strdup(path);

		g_autofree char *temporary = g_strconcat(file->path, ".XXXXXX", NULL);
		file->fd = g_mkstemp(temporary);
		if (file->fd >= 0)
			file->temporary = g_steal_pointer(&temporary);
	}
	return file->fd < 0 ? error_errno(errno, "writing %s", path) : NULL;
}

/* A file that had the name becomes PATH.old, as with perf record. */
static struct error *output_file_commit(struct output_file *file)
{
	g_autofree char *old = g_strconcat(file->path, ".old", NULL);

	if (close(fd_steal(&file->fd)) != 0)
		return error_errno(errno, "writing %s", file->path);
	if (!file->temporary)
		return NULL;
	if (rename(file->path, old) != 0 && errno != ENOENT)
		return error_errno(errno, "moving %s to %s", file->path, old);
	if (rename(file->temporary, file->path) != 0)
		return error_errno(errno, "writing %s", file->path);
	g_clear_pointer(&file->temporary, g_free);
	return NULL;
}

/* Removes what was not committed. */
static void output_file_clear(struct output_file *file)
{
	fd_close(file->fd);
	if (file->temporary)
		unlink(file->temporary);
	g_free(file->temporary);
	g_free(file->path);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OutputFile, output_file_clear)

enum {
	TERMINAL_STEP_US = 250 * 1000,
	LOG_STEP_US = 10 * 1000 * 1000,
};

/* The progress of a download, which is shown on standard error once it takes long. */
struct progress {
	const char *name;
	uint64_t bytes;
	uint64_t expected; /* 0 if unknown */
	int64_t start_us, next_us;
	bool on_terminal, line_is_open;
};

static void progress_schedule(struct progress *progress, int64_t now_us)
{
	progress->next_us = now_us + (progress->on_terminal ? TERMINAL_STEP_US : LOG_STEP_US);
}

static struct progress progress_start(const char *name)
{
	struct progress progress = { name, .start_us = g_get_monotonic_time(),
				     .on_terminal = terminal_is_capable(STDERR_FILENO) };

	progress_schedule(&progress, progress.start_us);
	return progress;
}

static char *progress_text(const struct progress *progress, int64_t now_us)
{
	double seconds = (double)(now_us - progress->start_us) / G_USEC_PER_SEC;
	g_autofree char *done = g_format_size(progress->bytes);
	g_autofree char *all = g_format_size(progress->expected);
	g_autofree char *speed = g_format_size((uint64_t)((double)progress->bytes / seconds));

	if (!progress->bytes)
		return g_strdup_printf("waiting for the collector, %.0f s", seconds);
	if (progress->bytes >= progress->expected)
		return g_strdup_printf("%s, %s/s", done, speed);
	return g_strdup_printf("%s of %s (%" PRIu64 "%%), %s/s", done, all,
			       100 * progress->bytes / progress->expected, speed);
}

/* Call it often. On a terminal it rewrites one line; elsewhere it logs a line now and then. */
static void progress_show(struct progress *progress)
{
	int64_t now_us = g_get_monotonic_time();

	if (now_us < progress->next_us)
		return;
	progress_schedule(progress, now_us);

	g_autofree char *text = progress_text(progress, now_us);
	progress->line_is_open = progress->on_terminal;
	if (progress->on_terminal)
		(void)fprintf(stderr, WIPE_LINE "%s: %s", progress->name, text);
	else
		log_info("%s: %s", progress->name, text);
}

/* Erases the line on a terminal. */
static void progress_end(struct progress *progress)
{
	if (progress->line_is_open)
		(void)fputs(WIPE_LINE, stderr);
	progress->line_is_open = false;
}

struct download {
	const struct output_file *file;
	struct printer *printer; /* takes the file's place on a terminal */
	struct progress progress;
	bool quiet;
};

/* The collector streams its answers, but perf's file layout says where the samples end. */
static uint64_t size_in_perf_header(struct span start)
{
	struct cursor cursor = cursor_over(start);
	struct span magic = cursor_span(&cursor, strlen("PERFILE2"));

	if (start.size < PERF_HEADER_SIZE || memcmp(magic.data, "PERFILE2", magic.size) != 0 ||
	    cursor_u64(&cursor) != PERF_HEADER_SIZE)
		return 0;
	cursor_span(&cursor, PERF_HEADER_DATA_AT - cursor.offset);

	uint64_t offset = cursor_u64(&cursor);
	return offset + cursor_u64(&cursor);
}

static struct error *take_piece(void *context, struct span piece)
{
	struct download *download = context;

	if (!download->progress.bytes)
		download->progress.expected = size_in_perf_header(piece);
	download->progress.bytes += piece.size;
	return download->printer ? printer_take(download->printer, piece)
				 : fd_write_all(download->file->fd, piece, download->file->path);
}

static bool show_progress(void *context)
{
	struct download *download = context;

	if (!download->quiet)
		progress_show(&download->progress);
	return false;
}

static GString *export_uri(const struct flags *flags, const struct export_format *format)
{
	const char *left_out[G_N_ELEMENTS(own_parameters) + 1] = { 0 };
	g_autofree char *route = g_strconcat("export/", format->name, NULL);

	for (size_t i = 0, count = 0; i < G_N_ELEMENTS(own_parameters); i++) {
		if (!g_strv_contains(format->parameters, own_parameters[i][0]))
			left_out[count++] = own_parameters[i][0];
	}
	return flags_make_uri(flags, route, left_out);
}

static struct error *fetch(const struct flags *flags, Connection *connection,
			   const struct export_format *format)
{
	const char *path = flags->output ?: format->file;
	g_autoptr(GString) uri = export_uri(flags, format);
	g_auto(OutputFile) file = OUTPUT_FILE_INIT;
	g_auto(Printer) printer = { 0 };

	TRY(output_file_open(path, &file));

	bool on_terminal = isatty(file.fd);
	if (on_terminal && !format->is_text)
		return error_new(ERROR_USAGE, "%s is no text: send it to a file or a pipe",
				 format->name);
	if (format == perf_data && lseek(file.fd, 0, SEEK_CUR) < 0)
		uri_add_parameter(uri, "mode", "pipe");
	if (file.temporary)
		interrupt_defer();

	/* The other end of a pipe may be drawing on the same terminal. */
	struct download download = { &file, on_terminal ? &printer : NULL,
				     progress_start(format->name),
				     flags->quiet || lseek(file.fd, 0, SEEK_CUR) < 0 };
	struct error *err = connection_get(
		connection, uri->str, &(struct receiver){ take_piece, show_progress, &download });
	progress_end(&download.progress);
	TRY(err);
	connection_log_warnings(connection);

	bool is_named = file.temporary;
	g_autofree char *size = g_format_size(download.progress.bytes);
	TRY(output_file_commit(&file));
	if (is_named && !flags->quiet)
		log_info("wrote %s (%s)", path, size);
	return NULL;
}

static const struct export_format *export_for_file(const char *path)
{
	g_autofree char *lower = g_ascii_strdown(path, -1);

	for (const struct export_format *each = exports; each < exports + G_N_ELEMENTS(exports);
	     each++) {
		for (const char *const *ending = each->endings; *ending; ending++) {
			if (g_str_has_suffix(lower, *ending))
				return each;
		}
	}
	return perf_data;
}

static struct error *add_named(GPtrArray *chosen, const char *name)
{
	const char *names[G_N_ELEMENTS(exports) + 1] = { 0 };

	for (size_t i = 0; i < G_N_ELEMENTS(exports); i++) {
		names[i] = exports[i].name;
		if (g_ascii_strcasecmp(name, names[i]) == 0) {
			g_ptr_array_add(chosen, (void *)&exports[i]);
			return NULL;
		}
	}

	g_autofree char *all = g_strjoinv(", ", (char **)names);
	return error_new(ERROR_USAGE, "the format '%s' is none of %s; --output names the file",
			 name, all);
}

static struct error *choose(const struct flags *flags, GPtrArray *chosen)
{
	for (unsigned i = 0; i < flags->operands->len; i++)
		TRY(add_named(chosen, flags->operands->pdata[i]));
	if (flags->output && chosen->len > 1)
		return error_new(ERROR_USAGE, "--output takes one format");
	if (!chosen->len && flags->output) {
		g_ptr_array_add(chosen, (void *)export_for_file(flags->output));
	} else if (!chosen->len) {
		g_ptr_array_add(chosen, (void *)perf_data);
		g_ptr_array_add(chosen, (void *)symbols_tar);
	}
	return NULL;
}

static struct error *check_parameters(const struct flags *flags, const GPtrArray *chosen)
{
	for (size_t i = 0; i < G_N_ELEMENTS(own_parameters); i++) {
		const struct export_format *format = NULL;
		bool unused = flags_parameter(flags, own_parameters[i][0]);

		for (unsigned each = 0; unused && each < chosen->len; each++) {
			format = chosen->pdata[each];
			unused = !g_strv_contains(format->parameters, own_parameters[i][0]);
		}
		if (unused && format)
			return error_new(ERROR_USAGE, "%s does not apply to %s",
					 own_parameters[i][1], format->name);
	}
	return NULL;
}

static bool is_relative(const char *time)
{
	int64_t first = 0;
	int64_t second = 0;
	g_autoptr(Error) err = parse_time(time, 0, &first) ?: parse_time(time, 1, &second);

	return !err && first != second;
}

static struct error *get_collector_time(Connection *connection, int64_t *now_ns)
{
	g_autoptr(GString) body = g_string_new(NULL);

	TRY(connection_get_whole(connection, "span?from=now&to=now", NULL, body));

	g_autoptr(json_t) span = json_loadb(body->str, body->len, 0, NULL);
	const char *now = json_string_value(json_object_get(span, "now"));
	return now ? parse_time(now, 0, now_ns)
		   : error_new(ERROR_INVALID, "the collector's answer does not tell its time");
}

/*
 * Makes relative times absolute. Each file is a request of its own, and would otherwise have a
 * later "now" and other samples.
 */
static struct error *pin_times(GArray *parameters, Connection *connection)
{
	int64_t now_ns = 0;

	for (unsigned i = 0; i < parameters->len; i++) {
		struct parameter *parameter = &g_array_index(parameters, struct parameter, i);
		bool is_time =
			g_str_equal(parameter->name, "from") || g_str_equal(parameter->name, "to");
		int64_t ns = 0;

		if (!is_time || !is_relative(parameter->value))
			continue;
		if (!now_ns)
			TRY(get_collector_time(connection, &now_ns));
		TRY(parse_time(parameter->value, now_ns, &ns));
		g_free(parameter->value);
		parameter->value = format_time(ns);
	}
	return NULL;
}

struct error *command_download(const struct flags *flags, Connection *connection)
{
	g_autoptr(GPtrArray) chosen = g_ptr_array_new();

	TRY(choose(flags, chosen));
	TRY(check_parameters(flags, chosen));
	if (chosen->len > 1)
		TRY(pin_times(flags->parameters, connection));
	for (unsigned i = 0; i < chosen->len; i++)
		TRY(fetch(flags, connection, chosen->pdata[i]));
	if (!flags->operands->len && !flags->output && !flags->quiet)
		log_info("open them with: mkdir -p symbols && tar xf symbols.tar -C symbols && "
			 "perf --buildid-dir symbols report");
	return NULL;
}
