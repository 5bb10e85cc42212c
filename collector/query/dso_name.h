#pragma once

#include <stdbool.h>

#define UNKNOWN_NAME "[unknown]"

/* What reports call a mapping's file, as perf does: "libc.so.6", "[ext4]". The caller frees it. */
char *dso_name(const char *path, bool in_kernel);
