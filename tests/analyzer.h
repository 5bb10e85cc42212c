/*
 * tests/lint puts this before each file, to tell clang's analyzer what it cannot see: a new error
 * is never NULL, error_wrap returns its argument, and a failed cmocka assertion ends the test.
 */
#pragma once

#include <stdint.h>

#include "shared/error.h"

static inline struct error *analyzer_never_null(struct error *err)
{
	if (!err)
		__builtin_unreachable();
	return err;
}

static inline struct error *analyzer_same_error(struct error *err, const char *format)
{
	return err;
}

#define error_new(...) analyzer_never_null(error_new(__VA_ARGS__))
#define error_errno(...) analyzer_never_null(error_errno(__VA_ARGS__))
#define error_wrap(err, ...) analyzer_same_error(err, g_strdup_printf(__VA_ARGS__))

void _fail(const char *file, int line) __attribute__((analyzer_noreturn));
void _skip(const char *file, int line) __attribute__((analyzer_noreturn));

inline void _assert_true(uintmax_t result, const char *expression, const char *file, int line)
{
	if (!result)
		_fail(file, line);
}

inline void _assert_int_equal(uintmax_t a, uintmax_t b, const char *file, int line)
{
	if (a != b)
		_fail(file, line);
}
