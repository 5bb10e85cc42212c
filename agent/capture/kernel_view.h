/*
 * Keeps a stream's picture of the kernel's code up to date. No record tells of a module, nor of a
 * BPF program that an unrecorded process loads, so it has to look.
 */
#pragma once

#include "agent/symbols/modules.h"

typedef struct kernel_view KernelView;

/* machine is the one that will follow the records. */
KernelView *kernel_view_new(Modules *modules, Machine *machine);
void kernel_view_free(KernelView *view);

/*
 * Appends MMAP2 records if the code has changed since the last look. They must come ahead of the
 * samples since then. Unless thorough, it is cheap, and passes over changes that come too often.
 */
struct error *kernel_view_look(KernelView *view, bool thorough, uint64_t now, GByteArray *out);
