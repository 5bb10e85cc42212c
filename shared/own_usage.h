/* Reads this process's CPU time and resident memory. */
#pragma once

#include <stdint.h>

double own_cpu_seconds(void);

/* 0 without /proc. */
uint64_t own_resident_bytes(void);
