/*
 * Identifies the code that processes map, and offers the collector the symbols of each sampled
 * module once.
 */
#pragma once

#include "agent/delivery/delivery.h"
#include "agent/symbols/untrusted_pids.h"
#include "shared/perf/machine.h"

typedef struct modules Modules;

/* With imported, the pids are not this host's: only a file whose build-id matches is read. */
Modules *modules_new(Delivery *delivery, bool imported);
void modules_free(Modules *modules);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Modules, modules_free)

UntrustedPids *modules_untrusted_pids(Modules *modules);

/* The pipeline's hooks of the same names. */
void modules_identify(Modules *modules, struct mmap_record *mmap);
void modules_sampled(Modules *modules, uint32_t pid, const struct mapping *mapping);
int modules_open(Modules *modules, uint32_t pid, const struct mapping *mapping, int *debug_fd);

/*
 * Closes files that were held in case of a sample. time is that of the records read so far, so an
 * agent that is behind holds them longer. While it returns true, call it every second.
 */
bool modules_close_idle_files(Modules *modules, uint64_t time);

/* Whether a sampled program has lately been deleted before the agent read its mapping. */
bool modules_missed_deleted_binary(const Modules *modules);

/* Appends MMAP2 records in normal form for the running kernel, its modules and BPF programs. */
void modules_synthesize_kernel_mmaps(Modules *modules, GByteArray *out);

/*
 * Whether modules or BPF programs have been loaded since then. Unless thorough, it trusts that a
 * module comes with a uevent.
 */
bool modules_kernel_changed(Modules *modules, bool thorough);
