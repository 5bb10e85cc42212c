/*
 * Fits the kernels of all hosts into the one kernel address space that perf knows. Each distinct
 * kernel image and module gets a region in it, and every host's frames are moved there.
 */
#pragma once

#include "shared/perf/machine.h"

typedef struct kernel_space KernelSpace;

KernelSpace *kernel_space_new(void);
void kernel_space_free(KernelSpace *space);

/* Makes room for the kernel mappings of one chunk's records. */
struct error *kernel_space_add(KernelSpace *space, const struct record *record);

/* Gives each region its address and name. The most used image becomes perf's kernel. */
struct error *kernel_space_finish(KernelSpace *space);

/* Appends an MMAP2 record for each region. */
void kernel_space_write(const KernelSpace *space, GByteArray *out);

/* Calls visit with each region's module, its path on the host, and whether it is an image. */
void kernel_space_each(const KernelSpace *space,
		       void (*visit)(void *context, const struct module_id *module,
				     const char *path, bool image),
		       void *context);

/* The size addresses from start on move by shift. */
struct kernel_move {
	uint64_t start, size, shift;
};

/* Where an address of a host's kernel is in the download. Sets *move for its neighbours too. */
uint64_t kernel_space_move(const KernelSpace *space, const struct process *kernel, uint64_t address,
			   struct kernel_move *move);

size_t kernel_space_memory(const KernelSpace *space);
