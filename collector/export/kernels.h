/*
 * perf knows one kernel address space. Each distinct kernel image and kernel module of a download
 * gets one place in it, and the frames of every host are moved there.
 */
#pragma once

#include "shared/perf/machine.h"

typedef struct kernel_space KernelSpace;

KernelSpace *kernel_space_new(void);
void kernel_space_free(KernelSpace *space);

/* Makes room for the kernel mappings of one chunk's records. */
struct error *kernel_space_add(KernelSpace *space, const struct record *record);

/* Gives everything its place and name. The most used image is the one that perf calls the kernel.
 */
struct error *kernel_space_settle(KernelSpace *space);

/* Appends an MMAP2 record for each place. */
void kernel_space_write(const KernelSpace *space, GByteArray *out);

/* Calls visit with each place's module, its path on the host, and whether it is an image. */
void kernel_space_each(const KernelSpace *space,
		       void (*visit)(void *context, const struct module_id *module,
				     const char *path, bool image),
		       void *context);

/* The addresses from start, size of them, move by shift. */
struct kernel_move {
	uint64_t start, size, shift;
};

/* Where an address of a host's kernel is in the download. Sets *move for its neighbours too. */
uint64_t kernel_space_move(const KernelSpace *space, const struct process *kernel, uint64_t address,
			   struct kernel_move *move);

size_t kernel_space_memory(const KernelSpace *space);
