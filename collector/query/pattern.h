/* Matches host globs, and regular expressions within limits on their cost. Thread-safe. */
#pragma once

#include <stdbool.h>

#include "shared/error.h"

enum {
	PATTERN_MAX_SIZE = 4096
};

enum pattern_extent {
	PATTERN_ANYWHERE,
	PATTERN_WHOLE,
};

typedef struct pattern Pattern;

/* Errors are ERROR_USAGE or ERROR_LIMIT. */
struct error *pattern_compile(const char *text, enum pattern_extent extent, Pattern **pattern);

/* The copy has a time limit of its own. NULL gives NULL. */
Pattern *pattern_copy(const Pattern *pattern);
void pattern_free(Pattern *pattern);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pattern, pattern_free)

/* subject is UTF-8. ERROR_LIMIT if this match, or all of them together, took too long. */
struct error *pattern_match(Pattern *pattern, const char *subject, bool *matches);

/* In glob, * stands for any run of characters, and all else for itself. */
bool glob_matches(const char *glob, const char *text);
