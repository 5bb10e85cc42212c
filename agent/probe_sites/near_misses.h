/* Suggests names for one that a binary lacks. */
#pragma once

#include <glib.h>

/*
 * "; did you mean A or B?" with the nearest of names, or NULL if none is near. It reorders and
 * shortens names. The caller frees the result.
 */
char *near_misses_suggest(const char *wanted, GPtrArray *names);
