/* One line per message on standard error, led by the program's name. Thread-safe. */
#pragma once

#include "shared/error.h"

void log_info(const char *format, ...) G_GNUC_PRINTF(1, 2);
void log_warning(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Both free err, and do nothing for NULL. */
void log_as_warning(struct error *err);
void log_error(struct error *err);

/* Logs and frees err. Returns 0 for NULL, 2 for a wrong call, else 1. */
int log_exit_status(struct error *err);
