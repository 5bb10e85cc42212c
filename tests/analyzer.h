/*
 * tests/lint puts this before each file, to tell clang's analyzer what it cannot see: a new error
 * is never NULL, error_wrap returns its argument, and a failed cmocka assertion ends the test.
 */
#pragma once

#include <stdint.h>

#include "shared/cursor.h"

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
#define cursor_check(cursor, what) ((cursor)->overrun ? error_new(ERROR_INVALID, "%s", what) : NULL)

/* It forgets that an overrun lasts, and would then follow the empty span past cursor_check. */
struct span analyzer_span(struct cursor *cursor, uint64_t size);
#define cursor_span(cursor, size) analyzer_span(cursor, size)
#define cursor_array(cursor, count, item_size) analyzer_span(cursor, (count) * (item_size))
#define cursor_rest(cursor) analyzer_span(cursor, 0)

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
