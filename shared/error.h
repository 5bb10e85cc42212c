/* Defines errors, which carry a code and say what failed, on what, and why. NULL is success. */
#pragma once

#include <glib.h>

enum error_code {
	ERROR_FAILED,      /* nothing more exact applies */
	ERROR_USAGE,       /* a wrong call: a flag, a setting, a query parameter */
	ERROR_INVALID,     /* input that breaks its format */
	ERROR_LIMIT,       /* past a stated limit */
	ERROR_NOT_FOUND,   /* no such file, route or object */
	ERROR_CONFLICT,    /* contradicts what is stored */
	ERROR_DENIED,      /* not permitted */
	ERROR_NO_SPACE,    /* a full disk */
	ERROR_UNAVAILABLE, /* may work later */
	ERROR_DAMAGED,     /* stored bytes fail their checksum */
};

typedef struct error {
	enum error_code code;
	int errnum; /* 0 unless a system call failed */
	char *message;
} Error;

struct error *error_new(enum error_code code, const char *format, ...) G_GNUC_PRINTF(2, 3)
	__attribute__((returns_nonnull));

/* "MESSAGE: strerror(errnum)", with the code that errnum implies. */
struct error *error_errno(int errnum, const char *format, ...) G_GNUC_PRINTF(2, 3)
	__attribute__((returns_nonnull));

/* Puts "CONTEXT: " before the message and returns err. NULL passes through. */
struct error *error_wrap(struct error *err, const char *format, ...) G_GNUC_PRINTF(2, 3);

void error_free(struct error *err);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Error, error_free)

/* Returns from the calling function if the call fails. */
#define TRY(call)                                                                                  \
	do {                                                                                       \
		struct error *try_error_ = (call);                                                 \
		if (try_error_)                                                                    \
			return try_error_;                                                         \
	} while (0)
