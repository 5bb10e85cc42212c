/* Opens untrusted ELF files, and looks up their build-ids and sections. */
#pragma once

#include <gelf.h>

#include "shared/bytes.h"
#include "shared/error.h"
#include "shared/module_id.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Elf, elf_end)

/* Reads on demand and maps nothing, so a file that shrinks raises no signal. fd stays open. */
struct error *elf_file_open(int fd, Elf **elf);

/* image outlives elf, and libelf may write to it. */
struct error *elf_file_open_memory(void *image, size_t size, Elf **elf);

/* An ERROR_INVALID with libelf's account of its last failure. */
struct error *elf_file_error(const char *doing) __attribute__((returns_nonnull));

/* Unidentified if there is none. */
struct module_id elf_file_build_id(Elf *elf);

/* The same from the bytes of a note section. */
struct module_id elf_notes_build_id(struct span notes, unsigned alignment);

/* Whether both are the same id, but for the zeros with which old perf pads short ones. */
bool build_ids_match(const struct module_id *a, const struct module_id *b);

/* "" if it has none. */
const char *elf_section_name(Elf *elf, const GElf_Shdr *header);

/* The first such section, or NULL. */
Elf_Scn *elf_section_named(Elf *elf, const char *name, GElf_Shdr *header);
Elf_Scn *elf_section_of_type(Elf *elf, uint32_t type, GElf_Shdr *header);

/* Whether a section of this name holds DWARF, packed or not. */
bool section_is_dwarf(const char *name);
bool elf_file_has_dwarf(Elf *elf);

/* What follows ".debug_" in the sections that lines and functions are read from. NULL-ended. */
extern const char *const dwarf_line_sections[];

/* In an agent's symbol file, the section that holds the whole of its supplement. */
#define SUPPLEMENT_SECTION ".perfleet.supplement"

/*
 * The build-id of the file into which dwz has moved the DWARF that elf shares with others, or
 * unidentified. *path, unless path is NULL, then lives as long as elf.
 */
struct module_id elf_file_supplement(Elf *elf, const char **path);

/* Empty if section is NULL, unreadable or takes no room in the file. */
struct span elf_section_bytes(Elf_Scn *section);

/* From now on libelf gives content, which it only borrows, as the section's. */
void elf_section_replace(Elf_Scn *section, struct span content);
