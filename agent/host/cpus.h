/* Reads the kernel's lists of CPUs into arrays of int. */
#pragma once

#include <stdbool.h>

#include "shared/error.h"

/* Reads a file that holds a list such as "0-3,8". */
struct error *cpus_read(const char *path, GArray **cpus);

/* The CPUs that are present, whether online or not. */
struct error *cpus_present(GArray **cpus);

bool cpus_contain(const GArray *cpus, int cpu);
