/*
 * Synthesizes MMAP2 records for the kernel's image, modules and BPF programs. The kernel has no
 * record for a module, nor for a BPF program that an unrecorded process loads, so this polls for
 * changes.
 */
#pragma once

#include "agent/symbols/modules.h"

typedef struct kernel_maps KernelMaps;

/* machine is the one that will follow the records. */
KernelMaps *kernel_maps_new(Modules *modules, Machine *machine);
void kernel_maps_free(KernelMaps *maps);

/*
 * Appends MMAP2 records if the code has changed since the last call. They must come ahead of the
 * samples since then. Unless thorough is set, the check is cheap and rate-limited.
 */
struct error *kernel_maps_synthesize(KernelMaps *maps, bool thorough, uint64_t now,
				     GByteArray *out);
