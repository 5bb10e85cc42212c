/* Finds a program or library that is named without a directory, such as "postgres" or "libc". */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Whether the file at path has that name. "libc" and "libc.so" both stand for libc.so.6. */
bool bare_name_matches(const char *name, const char *path);

/*
 * Appends the paths of the binaries of that name, from the first of the usual directories below
 * root that has any. The array takes them.
 */
void bare_name_search(const char *name, int root, GPtrArray *paths);
