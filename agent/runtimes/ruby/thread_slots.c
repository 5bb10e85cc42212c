#include "agent/runtimes/ruby/thread_slots.h"

#include "shared/symbols/elf_file.h"

enum {
	SECTION_SIZE_MAX = 64 << 20,
	SECTIONS_MAX = 256,
	MODULES_MAX = 1 << 16,
	STATIC_OFFSET_MAX = 1 << 22, /* a larger number is the address of a dynamic descriptor */
	ARM64_CONTROL_BLOCK = 16,
	GLIBC_DTV_ENTRY = 16,
	MUSL_DTV_ENTRY = 8,
};

static bool find_segment(Elf *elf, uint32_t type, GElf_Phdr *segment)
{
	for (int i = 0; gelf_getphdr(elf, i, segment); i++)
		if (segment->p_type == type)
			return true;
	return false;
}

static Elf_Data *section_data(Elf_Scn *section, const GElf_Shdr *header)
{
	return section && header->sh_size <= SECTION_SIZE_MAX ? elf_getdata(section, NULL) : NULL;
}

/* The program's own block lies next to the thread pointer: below it on x86-64, else above. */
static int64_t program_block(unsigned machine, const GElf_Phdr *tls)
{
	uint64_t mask = MAX(tls->p_align, 1) - 1;
	if (machine == EM_AARCH64)
		return (int64_t)(ARM64_CONTROL_BLOCK +
				 ((tls->p_vaddr - ARM64_CONTROL_BLOCK) & mask));
	return (int64_t) - (tls->p_memsz + (-(tls->p_vaddr + tls->p_memsz) & mask));
}

/* Whether the relocation tells where the block is. It may do so for any variable in it. */
static bool use_relocation(unsigned machine, const GElf_Rela *relocation, uint64_t variable,
			   struct ruby_thread_slots *slots)
{
	bool arm = machine == EM_AARCH64;
	uint64_t type = GELF_R_TYPE(relocation->r_info);
	slots->got = relocation->r_offset;
	if (!arm && type == R_X86_64_DTPMOD64) {
		slots->kind = SLOTS_BY_MODULE;
		return true;
	}
	if (type == (arm ? R_AARCH64_TLSDESC : R_X86_64_TLSDESC))
		slots->got += sizeof(uint64_t);
	else if (type != (arm ? R_AARCH64_TLS_TPREL : R_X86_64_TPOFF64))
		return false;
	slots->kind = SLOTS_BY_OFFSET;
	slots->offset = (int64_t)(slots->offset - variable - relocation->r_addend);
	return true;
}

static bool search_relocations(Elf *elf, unsigned machine, struct ruby_thread_slots *slots)
{
	GElf_Shdr header;
	Elf_Data *symbols = section_data(elf_section_of_type(elf, SHT_DYNSYM, &header), &header);
	uint64_t room = SECTION_SIZE_MAX;
	for (size_t i = 1; i < SECTIONS_MAX && gelf_getshdr(elf_getscn(elf, i), &header); i++) {
		if (header.sh_type != SHT_RELA || header.sh_size > room)
			continue;
		room -= header.sh_size;
		Elf_Data *relocations = section_data(elf_getscn(elf, i), &header);
		GElf_Rela relocation;
		for (int j = 0; relocations && gelf_getrela(relocations, j, &relocation); j++) {
			GElf_Sym symbol = { 0 };
			int number = (int)GELF_R_SYM(relocation.r_info);
			bool is_own = !number || (gelf_getsym(symbols, number, &symbol) &&
						  symbol.st_shndx != SHN_UNDEF);
			if (is_own && use_relocation(machine, &relocation, symbol.st_value, slots))
				return true;
		}
	}
	return false;
}

/* musl has no versions of symbols, and its soname is libc.so or libc.musl-MACHINE.so.1. */
static bool needs_glibc(Elf *elf)
{
	GElf_Shdr header, names;
	Elf_Data *entries = section_data(elf_section_of_type(elf, SHT_DYNAMIC, &header), &header);
	if (!entries || !gelf_getshdr(elf_getscn(elf, header.sh_link), &names) ||
	    names.sh_size > SECTION_SIZE_MAX || (names.sh_flags & SHF_COMPRESSED))
		return false;
	GElf_Dyn entry;
	for (int i = 0; gelf_getdyn(entries, i, &entry) && entry.d_tag != DT_NULL; i++)
		if (entry.d_tag == DT_NEEDED &&
		    g_strcmp0(elf_strptr(elf, header.sh_link, entry.d_un.d_val), "libc.so.6") == 0)
			return true;
	return false;
}

bool ruby_thread_slots_find(const struct runtime_file *file, struct ruby_thread_slots *slots)
{
	GElf_Ehdr header;
	GElf_Phdr tls, interpreter;
	if (!gelf_getehdr(file->elf, &header) || !find_segment(file->elf, PT_TLS, &tls))
		return false;
	struct file_symbol variable = runtime_file_symbol(file, "ruby_current_ec");
	uint64_t count = (variable.size ?: tls.p_memsz) / sizeof(uint64_t);
	if (!count || count > RUBY_SLOTS_MAX)
		return false;
	*slots = (struct ruby_thread_slots){
		.offset = (int64_t)variable.address,
		.count = count,
		.dtv_entry_size = needs_glibc(file->elf) ? GLIBC_DTV_ENTRY : MUSL_DTV_ENTRY,
	};
	if (header.e_type != ET_EXEC && !find_segment(file->elf, PT_INTERP, &interpreter))
		return search_relocations(file->elf, header.e_machine, slots);
	slots->kind = SLOTS_IN_PROGRAM;
	slots->offset = (int64_t)(variable.address + program_block(header.e_machine, &tls));
	return true;
}

bool ruby_thread_slots_configure(const struct ruby_thread_slots *slots, struct memory *memory,
				 uint64_t bias, struct ruby_config *config)
{
	config->slot_count = slots->count;
	config->slots_offset = slots->offset;
	if (slots->kind == SLOTS_IN_PROGRAM)
		return true;
	uint64_t word = memory_u64(memory, slots->got + bias);
	if (slots->kind == SLOTS_BY_MODULE) {
		config->dtv_entry = word * slots->dtv_entry_size;
		return word && word < MODULES_MAX;
	}
	config->slots_offset = (int64_t)(slots->offset + word);
	return word && word + STATIC_OFFSET_MAX < 2 * (uint64_t)STATIC_OFFSET_MAX;
}
