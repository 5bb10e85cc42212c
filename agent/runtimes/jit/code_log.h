/* Follows a perf map or a jitdump as it grows. Each byte is parsed once, through a small buffer. */
#pragma once

#include <sys/stat.h>

#include "agent/runtimes/jit/code.h"
#include "shared/error.h"

enum code_format {
	FORMAT_PERF_MAP,
	FORMAT_JITDUMP,
};

enum stamp_kind {
	STAMP_NONE,
	STAMP_MONOTONIC,
	STAMP_COUNTER,
};

enum log_change {
	LOG_SAME,
	LOG_GROWN,
	LOG_REWRITTEN, /* reading starts over */
};

typedef struct code_log CodeLog;

/* Takes fd. The log is empty until it is refreshed. */
CodeLog *code_log_new(int fd, enum code_format format);
void code_log_free(CodeLog *log);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CodeLog, code_log_free)

/* Extends the log to the file's present end. With finished, nobody writes to it any more. */
enum log_change code_log_refresh(CodeLog *log, bool finished);

/* As of the last refresh. */
const struct stat *code_log_status(const CodeLog *log);
enum code_format code_log_format(const CodeLog *log);
enum stamp_kind code_log_stamps(const CodeLog *log);

/*
 * The next event, which stays the next until it is taken. *event is NULL at the end, and once
 * *tokens, counted in short records, are spent. After an error the log stays at its end.
 */
struct error *code_log_peek(CodeLog *log, int64_t *tokens, const struct code_event **event);
void code_log_take(CodeLog *log);

/* Whether all that can be parsed has been taken. */
bool code_log_at_end(const CodeLog *log);

/* Whether there is more to take, as there is not after an error. */
bool code_log_has_more(const CodeLog *log);

/* Whether the file ends inside a record, as it does if its writer has a buffer. */
bool code_log_ends_in_record(const CodeLog *log);

/* Without control characters; the caller frees it. NULL if the file no longer has the name. */
char *code_log_name(const CodeLog *log, const struct code *code);
