/* BPF programs, as shared/perf/ksymbol.h maps them. */
#pragma once

#include "agent/symbols/binary.h"
#include "shared/bytes.h"
#include "shared/error.h"

/* Appends MMAP2 records for those that are loaded. Listing them takes CAP_SYS_ADMIN. */
void bpf_programs_describe(GByteArray *out);

/* Writes a symbol file with the one function that the mapping is named after. */
struct error *bpf_program_write(const struct sighting *sighting, const struct module_id *module,
				int fd);
