/*
 * Lists the units of split DWARF. The binary keeps a skeleton of each unit, with its lines and
 * addresses. The rest, with the inlined functions, is in a .dwo file, or in a .dwp package of them.
 * Damage ends a list early, and is no error.
 */
#pragma once

#include "shared/symbols/dwarf_section.h"

/*
 * In an agent's symbol file, the section with the .dwp or the .dwo files. Each is a u64 size, and
 * then the whole file, padded to 8 bytes.
 */
#define SPLIT_FILES_SECTION ".perfleet.split"

enum {
	SPLIT_LISTED_BYTES_MAX = 16 << 20, /* of each section that is read to make a list */
	SPLIT_UNITS_MAX = 1 << 16,
};

struct skeleton {
	uint64_t id;
	char *name, *directory; /* of the .dwo file; "" if unknown */
};

/* An array of struct skeleton, which owns their strings. */
GArray *skeletons_list(Elf *elf);

/* The sections of which each unit has its own part. */
enum split_part {
	SPLIT_INFO,
	SPLIT_ABBREV,
	SPLIT_STR_OFFSETS,
	SPLIT_RNGLISTS,
	SPLIT_PART_COUNT,
};

struct split_unit {
	uint64_t id; /* its skeleton's */
	struct {
		uint32_t offset, size; /* which may reach past the section */
	} parts[SPLIT_PART_COUNT];
};

/* An array of struct split_unit, for a .dwo or .dwp file. */
GArray *split_units_list(Elf *elf, uint64_t max_section_size);

static inline bool elf_file_is_package(Elf *elf)
{
	return dwarf_section_find(elf, "cu_index");
}

/* How many of the skeletons have their unit in the .dwo or .dwp file. */
size_t split_file_count_matches(Elf *elf, const struct skeleton *skeletons, size_t count);
