/*
 * Turns KSYMBOL records into mappings. They announce code that the kernel makes at run time, BPF
 * programs above all. Each function becomes a kernel mapping "[NAME]" of its own, so that it is
 * cut, stored and exported like any other module.
 */
#pragma once

#include "shared/perf/sideband.h"

struct ksymbol {
	uint64_t address;
	uint32_t size;
	const char *name;
};

/* False unless the record is a KSYMBOL that announces code. The name borrows from it. */
bool ksymbol_parse(const struct record *record, struct ksymbol *ksymbol);

/* Appends an MMAP2 record in normal form. */
void ksymbol_synthesize_mmap(GByteArray *out, const struct ksymbol *ksymbol);
