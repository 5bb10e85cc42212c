/* Identifies the running kernel and its modules, and synthesizes MMAP2 records for them. */
#pragma once

#include "agent/symbols/kallsyms.h"
#include "shared/bytes.h"

/* Its build-id, or else a hash of its version. */
struct module_id kernel_id(void);

struct error *kernel_find_text(struct kernel_text *text);

/* Appends MMAP2 records. With no text, the kernel is one unidentified mapping. */
void kernel_synthesize_mmaps(const struct kernel_text *text, GByteArray *out);

/* Changes when a module is loaded or unloaded. */
uint64_t kernel_modules_version(void);

/* Changes then too, and with any device, but costs far less to read. 0 without /sys. */
uint64_t kernel_uevent_count(int fd);

/* The descriptor for that, or -1. Opening it costs more than reading it. */
int kernel_uevents_open(void);

bool kernel_has_module(const struct module_id *module);

/* Writes the symbol file of a loaded module. */
struct error *kernel_write_module(const struct module_id *module, int fd);
