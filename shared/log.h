/*
 * Logs one line for each message on standard error, led by the program's name. It is thread-safe.
 */
#pragma once

#include "shared/error.h"

void log_info(const char *format, ...) G_GNUC_PRINTF(1, 2);
#define log_warning(...) log_warning_at(G_STRLOC, __VA_ARGS__)

/* Both free err, and do nothing for NULL. */
#define log_as_warning(err) log_as_warning_at(G_STRLOC, err)
void log_error(struct error *err);

/* site is a constant string. Warnings from one site are of one kind. */
void log_warning_at(const char *site, const char *format, ...) G_GNUC_PRINTF(2, 3);
void log_as_warning_at(const char *site, struct error *err);

/*
 * From now on, each kind of warning gets ten lines, and one more every ten minutes. The others are
 * counted, and the next line tells how many. So does log_end_limit(), for what is left to tell.
 */
void log_limit_warnings(void);
void log_end_limit(void);

/* Logs and frees err. Returns 0 for NULL, 2 for a wrong call, else 1. */
int log_exit_status(struct error *err);
