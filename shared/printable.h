/* Makes users' text safe to print on a terminal or in a log. */
#pragma once

#include <glib.h>

/*
 * Users' text as UTF-8 that cannot steer a terminal, start a line or turn the text around it:
 * stand_in takes the place of each such character. size may be -1. The caller frees it.
 */
char *printable_text(const char *text, gssize size, char stand_in);

/* Appends printable_text() of all of value, with '?' as the stand-in. */
void printable_append(GString *text, const char *value);
