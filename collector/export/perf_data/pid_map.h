/*
 * Maps the pids and tids of all hosts into the one space that perf knows. The first host to use a
 * number keeps it. Another host's gets a multiple of PID_STRIDE added, so that the real one can
 * still be read.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
	PID_STRIDE = 10000000, /* above the kernel's largest pid */
	STRIDED_SPACES = 200,  /* about as many multiples of it as there are pids */
	PID_MAP_ENTRY_BYTES = 72,
};

typedef struct pid_map PidMap;

PidMap *pid_map_new(void);
void pid_map_free(PidMap *pids);

/* The download's number for a pid or tid. space identifies one boot of one host. */
uint32_t pid_map_translate(PidMap *pids, uint32_t space, uint32_t id);

size_t pid_map_memory(const PidMap *pids);
