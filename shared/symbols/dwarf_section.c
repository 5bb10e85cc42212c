#include "shared/symbols/dwarf_section.h"

#include <zlib.h>
#include <zstd.h>

#include "shared/cursor.h"

#define GNU_MAGIC "ZLIB"

enum {
	EXPANSION_MAX = 1 << 15 /* zstd's, which bounds what a header may claim */
};

Elf_Scn *dwarf_section_find(Elf *elf, const char *kind)
{
	Elf_Scn *found = NULL;
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name =
			gelf_getshdr(section, &header) ? elf_section_name(elf, &header) : "";

		if (section_is_dwarf(name) && g_str_equal(strchr(name, '_') + 1, kind))
			found = section;
	}
	return found;
}

static GBytes *decompress(uint32_t method, struct span packed, uint64_t size, uint64_t max_size)
{
	bool plausible = size <= max_size && size / EXPANSION_MAX <= packed.size;
	g_autofree uint8_t *plain = plausible ? g_try_malloc(size) : NULL;
	uLongf made = size;
	bool whole = false;

	if (plain && method == ELFCOMPRESS_ZSTD)
		whole = ZSTD_decompress(plain, size, packed.data, packed.size) == size;
	else if (plain && method == ELFCOMPRESS_ZLIB)
		whole = uncompress(plain, &made, packed.data, packed.size) == Z_OK && made == size;
	return whole ? g_bytes_new_take(g_steal_pointer(&plain), size) : g_bytes_new(NULL, 0);
}

GBytes *dwarf_section_read(Elf *elf, Elf_Scn *section, uint64_t max_size)
{
	GElf_Shdr header;
	GElf_Chdr compression;

	if (!section || !gelf_getshdr(section, &header) || header.sh_size > max_size)
		return g_bytes_new(NULL, 0);

	struct span raw = elf_section_bytes(section);
	struct cursor cursor = cursor_over(raw);
	if (header.sh_flags & SHF_COMPRESSED) {
		if (!gelf_getchdr(section, &compression))
			return g_bytes_new(NULL, 0);
		cursor_span(&cursor, gelf_fsize(elf, ELF_T_CHDR, 1, EV_CURRENT));
		return decompress(compression.ch_type, cursor_rest(&cursor), compression.ch_size,
				  max_size);
	}

	const struct span magic = { (const uint8_t *)GNU_MAGIC, strlen(GNU_MAGIC) };
	if (!g_str_has_prefix(elf_section_name(elf, &header), ".z") ||
	    !span_equal(cursor_span(&cursor, magic.size), magic))
		return g_bytes_new_static(raw.data, raw.size);

	uint64_t size = GUINT64_FROM_BE(cursor_u64(&cursor));
	return decompress(ELFCOMPRESS_ZLIB, cursor_rest(&cursor), size, max_size);
}
