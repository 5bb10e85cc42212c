#include "shared/symbols/plt.h"

#include "shared/cursor.h"

enum {
	SECTION_BYTES_MAX = 4 << 20,
	/* From each section's end, since linkers put the many relative relocations first. */
	RELOCATIONS_READ_MAX = 1 << 18,
	RELOCATION_SECTIONS_MAX = 4,
	X86_STUB_SIZE = 16,
	RETPOLINE_STUB_SIZE = 32,
};

struct jump {
	uint64_t slot;
	uint32_t size; /* the most that its stub can take */
};

/* code runs from address to the section's end. got is where i386 code has %ebx point. */
typedef bool stub_decoder(struct cursor code, uint64_t address, uint64_t got, struct jump *jump);

struct stub_format {
	unsigned machine, alignment;
	stub_decoder *decode;
	unsigned jump_slot, global_data, indirect; /* types of relocation */
};

struct plt {
	Elf *elf;
	const struct stub_format *format;
	GHashTable *slots; /* GElf_Rela, as a set by r_offset */
};

/* Steps over the opcode if it comes next. */
static bool take(struct cursor *code, const char *opcode)
{
	struct span wanted = { (const uint8_t *)opcode, strlen(opcode) };
	struct cursor ahead = *code;

	if (!span_equal(cursor_span(&ahead, wanted.size), wanted))
		return false;
	*code = ahead;
	return true;
}

static bool decode_x86_64(struct cursor code, uint64_t address, uint64_t got, struct jump *jump)
{
	take(&code, "\xf3\x0f\x1e\xfa"); /* endbr64 */
	if (take(&code, "\x41\xbb"))     /* mold's mov $INDEX, %r11d */
		cursor_u32(&code);
	take(&code, "\xf2");         /* bnd */
	if (take(&code, "\xff\x25")) /* jmp *SLOT(%rip) */
		jump->size = X86_STUB_SIZE;
	else if (take(&code, "\x4c\x8b\x1d")) /* mov SLOT(%rip), %r11 */
		jump->size = RETPOLINE_STUB_SIZE;
	else
		return false;

	int32_t distance = (int32_t)cursor_u32(&code);
	jump->slot = address + code.offset + distance;
	return !code.overrun;
}

static bool decode_i386(struct cursor code, uint64_t address, uint64_t got, struct jump *jump)
{
	take(&code, "\xf3\x0f\x1e\xfb"); /* endbr32 */
	if (take(&code, "\xb9"))         /* mold's mov $INDEX, %ecx */
		cursor_u32(&code);

	bool relative = take(&code, "\xff\xa3"); /* jmp *SLOT(%ebx) */
	if (!relative && !take(&code, "\xff\x25"))
		return false;
	*jump = (struct jump){ (uint32_t)(cursor_u32(&code) + (relative ? got : 0)),
			       X86_STUB_SIZE };
	return !code.overrun;
}

static bool decode_arm64(struct cursor code, uint64_t address, uint64_t got, struct jump *jump)
{
	take(&code, "\x5f\x24\x03\xd5"); /* bti c */

	uint64_t page = (address + code.offset) & ~UINT64_C(0xfff);
	uint32_t adrp = cursor_u32(&code); /* adrp x16, PAGES */
	uint32_t load = cursor_u32(&code); /* ldr x17, [x16, OFFSET] */
	if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
		return false;

	uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);
	uint64_t sign = 1 << 20;
	jump->slot =
		page + (((pages ^ sign) - sign) << 12) + (load >> 10 & 0xfff) * sizeof(uint64_t);

	/* An add and a pointer authentication may come before the br x17. */
	for (unsigned i = 0; i < 3; i++) {
		if (cursor_u32(&code) == 0xd61f0220) {
			jump->size = code.offset;
			return true;
		}
	}
	return false;
}

static const struct stub_format formats[] = {
	{ EM_X86_64, 8, decode_x86_64, R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE },
	{ EM_386, 8, decode_i386, R_386_JMP_SLOT, R_386_GLOB_DAT, R_386_IRELATIVE },
	{ EM_AARCH64, 4, decode_arm64, R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT,
	  R_AARCH64_IRELATIVE },
};

static bool get_relocation(Elf_Data *entries, int index, GElf_Rela *relocation)
{
	GElf_Rel plain;

	if (entries->d_type == ELF_T_RELA)
		return gelf_getrela(entries, index, relocation);
	if (!gelf_getrel(entries, index, &plain))
		return false;
	*relocation = (GElf_Rela){ plain.r_offset, plain.r_info };
	return true;
}

static void add_slots(struct plt *plt, const GElf_Shdr *header)
{
	Elf_Type type = header->sh_type == SHT_RELA ? ELF_T_RELA : ELF_T_REL;
	size_t size =
		MIN(header->sh_size, gelf_fsize(plt->elf, type, RELOCATIONS_READ_MAX, EV_CURRENT));
	Elf_Data *raw = elf_getdata_rawchunk(
		plt->elf, (int64_t)(header->sh_offset + header->sh_size - size), size, type);
	GElf_Rela relocation;

	for (int i = 0; raw && get_relocation(raw, i, &relocation); i++) {
		unsigned kind = GELF_R_TYPE(relocation.r_info);

		if (kind == plt->format->jump_slot || kind == plt->format->global_data ||
		    kind == plt->format->indirect)
			g_hash_table_add(plt->slots, g_memdup2(&relocation, sizeof(relocation)));
	}
}

static void read_slots(struct plt *plt)
{
	unsigned count = 0;
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(plt->elf, section));)
		if (gelf_getshdr(section, &header) && header.sh_flags & SHF_ALLOC &&
		    (header.sh_type == SHT_RELA || header.sh_type == SHT_REL) &&
		    count++ < RELOCATION_SECTIONS_MAX)
			add_slots(plt, &header);
}

static void add_stub(GArray *stubs, struct plt_stub stub, uint64_t slot, uint64_t *last_slot)
{
	struct plt_stub *last =
		stubs->len ? &g_array_index(stubs, struct plt_stub, stubs->len - 1) : NULL;

	if (last && stub.address - last->address < last->size) {
		/* The same stub once more, without its first instruction. */
		if (slot == *last_slot)
			return;
		last->size = stub.address - last->address;
	}
	*last_slot = slot;
	g_array_append_val(stubs, stub);
}

static void decode_section(const struct plt *plt, const char *name, uint64_t got, GArray *stubs)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_section_named(plt->elf, name, &header);

	if (!section || header.sh_size > SECTION_BYTES_MAX)
		return;

	struct span code = elf_section_bytes(section);
	uint64_t last_slot = 0;
	for (size_t at = 0; at < code.size; at += plt->format->alignment) {
		struct span rest = { code.data + at, code.size - at };
		struct jump jump;

		if (!plt->format->decode(cursor_over(rest), header.sh_addr + at, got, &jump))
			continue;

		const GElf_Rela *relocation = g_hash_table_lookup(plt->slots, &jump.slot);
		if (!relocation)
			continue;

		struct plt_stub stub = { header.sh_addr + at, MIN(jump.size, rest.size),
					 GELF_R_SYM(relocation->r_info), relocation->r_addend };
		add_stub(stubs, stub, jump.slot, &last_slot);
	}
}

static GArray *decode_sections(const struct plt *plt, const char *got_name)
{
	static const char *const names[] = { ".plt", ".plt.sec", ".plt.bnd", ".plt.got", ".iplt" };
	GArray *stubs = g_array_new(false, false, sizeof(struct plt_stub));
	GElf_Shdr header;
	uint64_t got = elf_section_named(plt->elf, got_name, &header) ? header.sh_addr : 0;

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		decode_section(plt, names[i], got, stubs);
	return stubs;
}

static GArray *decode_stubs(Elf *elf, const struct stub_format *format)
{
	g_autoptr(GHashTable) slots =
		g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	struct plt plt = { elf, format, slots };

	read_slots(&plt);

	g_autoptr(GArray) stubs = decode_sections(&plt, ".got.plt");
	if (format->machine != EM_386)
		return g_steal_pointer(&stubs);

	/* Linkers differ in where %ebx points. Only the right choice finds a slot for each stub. */
	g_autoptr(GArray) others = decode_sections(&plt, ".got");
	return others->len > stubs->len ? g_steal_pointer(&others) : g_steal_pointer(&stubs);
}

GArray *plt_stubs_list(Elf *elf)
{
	GElf_Ehdr file;
	GElf_Shdr header;
	Elf_Scn *section = elf_section_named(elf, PLT_STUBS_SECTION, &header);

	for (size_t i = 0; !section && i < G_N_ELEMENTS(formats); i++)
		if (gelf_getehdr(elf, &file) && file.e_machine == formats[i].machine)
			return decode_stubs(elf, &formats[i]);

	struct span stored = { 0 };
	if (section && header.sh_size <= SECTION_BYTES_MAX * sizeof(struct plt_stub))
		stored = elf_section_bytes(section);
	return g_array_append_vals(g_array_new(false, false, sizeof(struct plt_stub)), stored.data,
				   stored.size / sizeof(struct plt_stub));
}
