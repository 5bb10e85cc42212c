/* cmocka with the headers that it needs first, assertions about errors, and scratch directories. */
#pragma once

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "shared/error.h"

/* Both take err. */
#define assert_ok(err) unit_check_error(err, ERROR_FAILED, NULL, __FILE__, __LINE__)
#define assert_fails(err, code, words) unit_check_error(err, code, words, __FILE__, __LINE__)

static inline void unit_check_error(struct error *taken, enum error_code code, const char *words,
				    const char *file, int line)
{
	g_autoptr(Error) err = taken;
	if (words ? err && err->code == code && strstr(err->message, words) : !err)
		return;
	print_error("expected %s, got %s\n", words ? words : "success",
		    err ? err->message : "success");
	_fail(file, line);
	abort(); /* _fail() does not return, and is not declared so */
}

static inline int unit_remove_entry(const char *path, const struct stat *status, int type,
				    struct FTW *where)
{
	return remove(path);
}

/* Removes a directory from g_dir_make_tmp() with all in it, and frees path. */
static inline int unit_remove_directory(char *path)
{
	int result = nftw(path, unit_remove_entry, 16, FTW_DEPTH | FTW_PHYS);
	g_free(path);
	return result;
}

static inline int unit_enter_directory(void **state)
{
	*state = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	return chdir(*state);
}

static inline int unit_leave_directory(void **state)
{
	return unit_remove_directory(*state);
}

/* A test that runs in an empty directory of its own. */
#define IN_DIRECTORY(test)                                                                         \
	cmocka_unit_test_setup_teardown(test, unit_enter_directory, unit_leave_directory)
