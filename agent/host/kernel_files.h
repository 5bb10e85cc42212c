/* Reads the small files and directories of /proc and /sys, which may vanish at any moment. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The text without its last newline, or NULL with errno set. The caller frees it. */
char *kernel_file_text(const char *path_format, ...) G_GNUC_PRINTF(1, 2);

/* The value of the sysctl kernel.NAME, or fallback. */
int64_t kernel_setting(const char *name, int64_t fallback);

/* A directory's names, sorted; none if it cannot be read. The caller frees them. */
char **kernel_directory_names(const char *path_format, ...) G_GNUC_PRINTF(1, 2);

/* Reads "3" or "3-7". */
bool kernel_range_parse(const char *text, unsigned max, unsigned *first, unsigned *last);
