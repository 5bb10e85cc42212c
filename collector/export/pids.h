/*
 * perf knows one space of pids and tids. The first host to show a number in a download keeps it;
 * another host's gets a multiple of PID_STRIDE added, so that the real one can still be read.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Above the kernel's largest pid. */
enum {
	PID_STRIDE = 10000000
};

typedef struct pids Pids;

Pids *pids_new(void);
void pids_free(Pids *pids);

/* The download's number for a pid or tid of one boot of one host, which space stands for. */
uint32_t pids_number(Pids *pids, uint32_t space, uint32_t id);

size_t pids_memory(const Pids *pids);
