#include "agent/runtimes/jit/code_log.h"

#include <errno.h>
#include <inttypes.h>
#include <xxhash.h>

#include "agent/runtimes/jit/jitdump.h"
#include "agent/runtimes/jit/perf_map.h"
#include "shared/files.h"

enum {
	BUFFER_SIZE = 32 << 10,
	BYTES_LIKE_A_RECORD = 512, /* reading so many costs as much as one record */
	FINGERPRINT_SIZE = 4096,
	STDIO_BLOCK = 1024, /* divides the buffer sizes of every C library */
};

/* What starts over when the file is rewritten. */
struct reading {
	uint64_t position;
	struct perf_map map;
	struct jitdump dump;
	struct code_event event;
	bool has_event, at_end, broken;
};

struct code_log {
	int fd;
	enum code_format format;
	struct stat status;
	uint64_t size, fingerprint;
	bool finished;
	struct reading reading;
	uint8_t *buffer; /* NULL while there is nothing to read */
	uint64_t buffer_start, buffer_end;
};

CodeLog *code_log_new(int fd, enum code_format format)
{
	CodeLog *log = g_new0(CodeLog, 1);
	log->fd = fd;
	log->format = format;
	return log;
}

void code_log_free(CodeLog *log)
{
	if (!log)
		return;
	fd_close(log->fd);
	g_free(log->buffer);
	g_free(log);
}

/* Of both ends of the first size bytes, which appending leaves as they are. */
static uint64_t fingerprint(int fd, uint64_t size)
{
	uint8_t block[FINGERPRINT_SIZE];
	size_t part = MIN(size, sizeof(block));
	uint64_t hash = 0;
	for (int end = 0; part && end < 2; end++) {
		ssize_t got = pread(fd, block, part, end ? (off_t)(size - part) : 0);
		hash = XXH3_64bits_withSeed(block, MAX(got, 0), hash);
	}
	return hash;
}

static void drop_buffer(CodeLog *log)
{
	g_clear_pointer(&log->buffer, g_free);
	log->buffer_start = log->buffer_end = 0;
}

enum log_change code_log_refresh(CodeLog *log, bool finished)
{
	struct stat status;
	if (fstat(log->fd, &status) != 0 ||
	    (status.st_size == log->status.st_size && finished == log->finished &&
	     memcmp(&status.st_mtim, &log->status.st_mtim, sizeof(status.st_mtim)) == 0))
		return LOG_SAME;

	bool rewritten = fingerprint(log->fd, log->size) != log->fingerprint;
	if (rewritten) {
		log->reading = (struct reading){ 0 };
		drop_buffer(log);
	}
	log->status = status;
	log->size = status.st_size;
	log->fingerprint = fingerprint(log->fd, log->size);
	log->finished = finished;
	log->reading.at_end = log->reading.broken;
	return rewritten ? LOG_REWRITTEN : LOG_GROWN;
}

const struct stat *code_log_status(const CodeLog *log)
{
	return &log->status;
}

enum code_format code_log_format(const CodeLog *log)
{
	return log->format;
}

enum stamp_kind code_log_stamps(const CodeLog *log)
{
	if (log->format == FORMAT_PERF_MAP)
		return STAMP_NONE;
	return log->reading.dump.counter_stamps ? STAMP_COUNTER : STAMP_MONOTONIC;
}

/* A map that is emptied under its writer has a hole, which may take hours to read. */
static void skip_hole(CodeLog *log)
{
	uint64_t *position = &log->reading.position, held = log->buffer_end - log->buffer_start;
	if (log->format != FORMAT_PERF_MAP || !held || *position != log->buffer_end ||
	    log->buffer[held - 1] != 0)
		return;
	off_t data = lseek(log->fd, (off_t)*position, SEEK_DATA);
	if (data >= 0 || errno == ENXIO)
		*position = CLAMP(data >= 0 ? (uint64_t)data : log->size, *position, log->size);
}

/* Moves the buffer to the position. False if that brings nothing new. */
static bool fill_buffer(CodeLog *log, int64_t *tokens)
{
	skip_hole(log);
	uint64_t position = log->reading.position;
	if (MAX(position, log->buffer_end) >= log->size)
		return false;
	if (!log->buffer)
		log->buffer = g_malloc(BUFFER_SIZE);
	ssize_t got = pread(log->fd, log->buffer, MIN(log->size - position, BUFFER_SIZE),
			    (off_t)position);
	uint64_t known = MAX(position, log->buffer_end);
	log->buffer_start = position;
	log->buffer_end = position + MAX(got, 0);
	*tokens -= MAX(got, 0) / BYTES_LIKE_A_RECORD;
	return log->buffer_end > known;
}

static struct error *parse_next(CodeLog *log, size_t *size)
{
	struct reading *reading = &log->reading;
	*size = 0;
	if (reading->position >= log->buffer_end)
		return NULL;
	struct span input = { log->buffer + (reading->position - log->buffer_start),
			      log->buffer_end - reading->position };
	if (log->format == FORMAT_JITDUMP)
		return jitdump_parse(&reading->dump, input, &reading->event, size);
	/* A writer that was killed has left half a name, at the end of a block. */
	bool at_end = log->finished && log->buffer_end == log->size && log->size % STDIO_BLOCK;
	*size = perf_map_parse(&reading->map, input, at_end, &reading->event);
	return NULL;
}

struct error *code_log_peek(CodeLog *log, int64_t *tokens, const struct code_event **event)
{
	struct reading *reading = &log->reading;
	struct error *err = NULL;
	while (!reading->has_event && !reading->at_end && *tokens > 0) {
		size_t size;
		err = parse_next(log, &size);
		reading->broken = err;
		if (size) {
			reading->event.code.name_position += reading->position;
			reading->has_event = !code_range_is_empty(reading->event.code.range);
			reading->position += size;
			--*tokens;
		} else if (err || !fill_buffer(log, tokens)) {
			reading->at_end = true;
			drop_buffer(log);
		}
	}
	*event = reading->has_event ? &reading->event : NULL;
	return error_wrap(err, "at byte %" PRIu64, reading->position);
}

void code_log_take(CodeLog *log)
{
	log->reading.has_event = false;
}

bool code_log_at_end(const CodeLog *log)
{
	return log->reading.at_end && !log->reading.broken;
}

bool code_log_has_more(const CodeLog *log)
{
	return !log->reading.at_end;
}

bool code_log_ends_in_record(const CodeLog *log)
{
	return log->reading.position != log->size;
}

char *code_log_name(const CodeLog *log, const struct code *code)
{
	size_t size = code->name_size;
	g_autofree char *name = g_malloc0(size + 1);
	if (pread(log->fd, name, size, (off_t)code->name_position) != (ssize_t)size ||
	    code_hash_name((struct span){ (const uint8_t *)name, size }) != code->name_hash)
		return NULL;
	for (size_t i = 0; i < size; i++)
		if (g_ascii_iscntrl(name[i]))
			name[i] = ' ';
	return g_steal_pointer(&name);
}
