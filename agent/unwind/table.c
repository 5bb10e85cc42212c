#include "agent/unwind/table.h"

#include "agent/unwind/cfi_rows.h"
#include "agent/unwind/stubs.h"

enum {
	CODE_SEGMENTS_MAX = 16
};

/* Of two that describe the same code, the first counts. */
enum source {
	SOURCE_SIGNAL_STUB,
	SOURCE_EH_FRAME,
	SOURCE_DEBUG_FRAME,
	SOURCE_STUB,
	SOURCE_COUNT,
};

/* Code that one FDE or stub describes. */
struct described_range {
	uint32_t start;    /* in the file */
	uint32_t position; /* of the FDE in its section, or of the stub in its array */
	enum source source;
};

struct table_reader {
	const struct architecture *architecture;
	GElf_Phdr segments[CODE_SEGMENTS_MAX];
	unsigned segment_count;
	const CfiSection *sections[SOURCE_COUNT];
	const GArray *stubs;
	GArray *ranges;
};

static Elf *open_binary(int fd, const struct architecture *architecture)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = fd >= 0 ? elf_file_open(fd, &elf) : NULL;
	GElf_Ehdr header;
	bool usable = elf && gelf_getehdr(elf, &header) &&
		      header.e_machine == architecture->elf_machine &&
		      header.e_ident[EI_DATA] == ELFDATA2LSB &&
		      gelf_fsize(elf, ELF_T_ADDR, 1, EV_CURRENT) == architecture->word_size;
	return usable ? g_steal_pointer(&elf) : NULL;
}

static void list_code_segments(struct table_reader *reader, Elf *elf)
{
	GElf_Phdr segment;
	for (int i = 0; reader->segment_count < CODE_SEGMENTS_MAX && gelf_getphdr(elf, i, &segment);
	     i++)
		if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
		    segment.p_offset < UINT32_MAX &&
		    segment.p_filesz < UINT32_MAX - segment.p_offset)
			reader->segments[reader->segment_count++] = segment;
}

/* The FDE of a function that the linker dropped stays in .debug_frame, with the address 0. */
static bool find_code(const struct table_reader *reader, const struct fde *fde, uint32_t *offset)
{
	for (unsigned i = 0; fde->start && i < reader->segment_count; i++) {
		const GElf_Phdr *segment = &reader->segments[i];
		uint64_t into = fde->start - segment->p_vaddr;
		if (into < segment->p_filesz && fde->size <= segment->p_filesz - into) {
			*offset = segment->p_offset + into;
			return true;
		}
	}
	return false;
}

static void list_functions(struct table_reader *reader, enum source source)
{
	const CfiSection *section = reader->sections[source];
	struct cie cie = { 0 };
	struct fde fde;
	for (uint64_t offset = 0, next; section && reader->ranges->len < TABLE_ROWS_MAX / 2 &&
					cfi_next_fde(section, &offset, &next, &cie, &fde);
	     offset = next) {
		struct described_range range = { .position = offset, .source = source };
		if (find_code(reader, &fde, &range.start))
			g_array_append_val(reader->ranges, range);
	}
}

static void list_stubs(struct table_reader *reader)
{
	for (unsigned i = 0; i < reader->stubs->len; i++) {
		const struct stub *stub = &g_array_index(reader->stubs, struct stub, i);
		struct described_range range = { stub->start, i,
						 stub->kind == STUB_ARM64_SIGNAL
							 ? SOURCE_SIGNAL_STUB
							 : SOURCE_STUB };
		g_array_append_val(reader->ranges, range);
	}
}

static int compare_ranges(const void *first, const void *second)
{
	const struct described_range *a = first, *b = second;
	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	return (int)a->source - (int)b->source;
}

static Table *build(const struct table_reader *reader)
{
	TableBuilder *builder = table_builder_new();
	struct cie cie = { 0 };
	g_array_sort(reader->ranges, compare_ranges);
	for (unsigned i = 0; i < reader->ranges->len; i++) {
		const struct described_range *range =
			&g_array_index(reader->ranges, struct described_range, i);
		const CfiSection *section = reader->sections[range->source];
		uint64_t offset = range->position, next;
		struct fde fde;
		if (!section)
			stub_add_rows(builder, &g_array_index(reader->stubs, struct stub, offset),
				      reader->architecture);
		else if (cfi_next_fde(section, &offset, &next, &cie, &fde))
			cfi_add_rows(builder, &cie, &fde, range->start);
	}
	return table_builder_finish(builder);
}

static CfiSection *find_debug_frame(Elf *elf, int debug_fd, const struct architecture *architecture)
{
	CfiSection *own = cfi_section_debug_frame(elf, architecture);
	g_autoptr(Elf) debug = own ? NULL : open_binary(debug_fd, architecture);
	return debug ? cfi_section_debug_frame(debug, architecture) : own;
}

Table *table_read(int fd, int debug_fd, const struct architecture *architecture)
{
	g_autoptr(Elf) elf = open_binary(fd, architecture);
	if (!elf)
		return NULL;
	g_autoptr(CfiSection) eh_frame = cfi_section_eh_frame(elf, fd, architecture);
	g_autoptr(CfiSection) debug_frame = find_debug_frame(elf, debug_fd, architecture);
	g_autoptr(GArray) stubs = stubs_find(elf, fd, architecture);
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct described_range));
	struct table_reader reader = {
		.architecture = architecture,
		.sections = { [SOURCE_EH_FRAME] = eh_frame, [SOURCE_DEBUG_FRAME] = debug_frame },
		.stubs = stubs,
		.ranges = ranges,
	};
	list_code_segments(&reader, elf);
	list_functions(&reader, SOURCE_EH_FRAME);
	list_functions(&reader, SOURCE_DEBUG_FRAME);
	list_stubs(&reader);
	return build(&reader);
}

void table_free(Table *table)
{
	if (!table)
		return;
	g_free(table->rows);
	g_free(table->rules);
	g_free(table->expressions);
	g_free(table->blocks);
	g_free(table->recent);
	g_free(table);
}
