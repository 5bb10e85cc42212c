/*
 * Lists the loaded BPF programs as mappings (see shared/perf/ksymbol.h), and writes their symbol
 * files.
 */
#pragma once

#include "agent/symbols/binary.h"
#include "shared/bytes.h"
#include "shared/error.h"

/* Appends MMAP2 records for those loaded, and returns the newest's id. Takes CAP_SYS_ADMIN. */
uint32_t bpf_programs_synthesize_mmaps(GByteArray *out);

/* Whether there is a program newer than that. */
bool bpf_programs_added(uint32_t newest);

/* Writes a symbol file with the one function that the mapping is named after. */
struct error *bpf_program_write(const struct binary_lookup *lookup, const struct module_id *module,
				int fd);
