#include "agent/unwind/rule_source.h"

#include "agent/unwind/cfi_index.h"
#include "agent/unwind/code_analysis.h"
#include "agent/unwind/go_rows.h"
#include "agent/unwind/instruction.h"
#include "agent/unwind/stubs.h"

enum {
	TRAMPOLINE_MARGIN = 16,
	LARGE_GAP_SIZE = TABLE_PAGE_SIZE / 2,
	/* A binary is taken to keep frame pointers after so many large gaps that do. V8 has fewer.
	 */
	FRAMED_GAPS_MIN = 48,
	FRAMED_GAPS_RATIO = 4, /* for each that does not */
	/* In bytes of CFI that take as long. */
	OPEN_COST = 4096,    /* of reading a file's headers */
	TABLE_COST = 2048,   /* of an empty table */
	SEGMENT_COST = 2048, /* of reading and searching a page's code */
};

struct rule_source {
	struct code_file file; /* without a descriptor */
	struct plts plts;
	struct go_index *go;
	CfiIndex *eh_frame, *debug_frame;
	unsigned framed_gaps, frameless_gaps; /* the large ones that were analysed */
};

struct page_build {
	RuleSource *source;
	struct code_file file;
	TableBuilder *builder;
	bool may_be_rough, is_rough;
};

static CfiIndex *find_debug_frame(const struct code_file *file, Elf *elf, int debug_fd,
				  size_t *cost)
{
	CfiIndex *own = cfi_index_of_debug_frame(file, elf, cost);
	g_autoptr(Elf) debug = own ? NULL : code_file_open_elf(debug_fd, &file->architecture);
	return debug ? cfi_index_of_debug_frame(file, debug, cost) : own;
}

RuleSource *rule_source_open(int fd, int debug_fd, const struct architecture *architecture,
			     size_t *cost)
{
	*cost += OPEN_COST;
	g_autoptr(Elf) elf = code_file_open_elf(fd, architecture);
	if (!elf)
		return NULL;
	RuleSource *source = g_new0(RuleSource, 1);
	source->file = code_file_describe(elf, fd, architecture);
	source->plts = stubs_find_plts(elf);
	source->go = go_index_read(&source->file, elf, cost);
	source->eh_frame = cfi_index_of_eh_frame(&source->file, elf, cost);
	if (!source->go)
		source->debug_frame = find_debug_frame(&source->file, elf, debug_fd, cost);
	source->file.fd = -1;
	return source;
}

void rule_source_free(RuleSource *source)
{
	if (!source)
		return;
	g_free(source->go);
	cfi_index_free(source->eh_frame);
	cfi_index_free(source->debug_frame);
	g_free(source);
}

size_t rule_source_memory(const RuleSource *source)
{
	return sizeof(*source) + (source->go ? sizeof(*source->go) : 0) +
	       cfi_index_memory(source->eh_frame) + cfi_index_memory(source->debug_frame);
}

uint32_t rule_source_page_count(const RuleSource *source)
{
	uint64_t end = 0;
	for (unsigned i = 0; i < source->file.segment_count; i++) {
		const struct load_segment *segment = &source->file.segments[i];
		if (segment->executable)
			end = MAX(end, segment->offset + segment->size);
	}
	/* The last page of 4 GiB is left out, so that the end of every page has 32 bits. */
	return MIN((end + TABLE_PAGE_SIZE - 1) >> TABLE_PAGE_BITS, UINT16_MAX - 1);
}

bool rule_source_is_go(const RuleSource *source)
{
	return source->go != NULL;
}

static bool is_padding(const struct code *code)
{
	for (uint32_t at = code->offset; at < code_end(code);) {
		struct instruction instruction = instruction_decode(code, at);
		if (!instruction_is_padding(&instruction))
			return false;
		at += instruction.size;
	}
	return true;
}

/* A function may run on through the padding into the next, but no call ends there. */
static void add_padding(TableBuilder *builder, uint32_t start, uint32_t end)
{
	table_builder_add(builder, end - 1, end, &(struct rule){ RULE_NO_CALL });
	table_builder_extend(builder, start, end);
}

/* around holds the page's code and its margins. Returns the cost of the analysis. */
static size_t fill_gaps(struct page_build *build, const struct code *page,
			const struct code *around)
{
	TableBuilder *builder = build->builder;
	size_t cost = 0;
	for (uint32_t start = page->offset, end;
	     table_builder_find_gap(builder, code_end(page), &start, &end); start = end) {
		struct code gap = code_between(page, start, end);
		if (is_padding(&gap)) {
			add_padding(builder, start, end);
			continue;
		}
		bool is_large = end - start >= LARGE_GAP_SIZE;
		if (is_large && build->may_be_rough) {
			table_builder_add(builder, start, end, &(struct rule){ RULE_UNANALYSED });
			build->is_rough = true;
			continue;
		}
		gap = code_between(around, start == page->offset ? around->offset : start,
				   end == code_end(page) ? code_end(around) : end);
		struct analysed_code analysed = { gap, gap.offset == start,
						  code_offset_of(&gap, build->file.entry) };
		bool framed = code_analysis_add_rows(&analysed, builder, &cost);
		build->source->framed_gaps += is_large && framed;
		build->source->frameless_gaps += is_large && !framed;
	}
	return cost;
}

/* Of two sources that describe the same code, the first counts. */
static size_t add_segment(struct page_build *build, const struct load_segment *segment,
			  int64_t start)
{
	const RuleSource *source = build->source;
	const struct code_file *file = &build->file;
	TableBuilder *builder = build->builder;
	int64_t end = start + TABLE_PAGE_SIZE, segment_start = (int64_t)segment->offset;
	if (!segment->executable || end <= segment_start ||
	    start >= segment_start + (int64_t)segment->size)
		return 0;
	g_auto(FileWindow) window = { file };
	struct code around = { &file->architecture,
			       .offset = MAX(start - ANALYSED_BEFORE, segment_start) };
	around.address = segment->address + (around.offset - segment->offset);
	around.bytes =
		file_window_read(&window, around.address, end + ANALYSED_AFTER - around.offset);
	if (!around.bytes.size)
		return SEGMENT_COST;
	struct code page = code_between(&around, start, end);
	struct code near =
		code_between(&around, start - TRAMPOLINE_MARGIN, end + TRAMPOLINE_MARGIN);

	stubs_add_trampoline_rows(&near, builder);
	stubs_add_plt_rows(&source->plts, &page, builder);
	size_t cost = SEGMENT_COST + go_add_rows(source->go, file, &page, builder);
	cost += cfi_index_add_rows(source->eh_frame, file, &page, builder);
	cost += cfi_index_add_rows(source->debug_frame, file, &page, builder);
	return cost + fill_gaps(build, &page, &around);
}

Table *rule_source_build(RuleSource *source, int fd, uint32_t page, bool exact, size_t *cost)
{
	bool framed = source->framed_gaps >= FRAMED_GAPS_MIN &&
		      source->framed_gaps / FRAMED_GAPS_RATIO >= source->frameless_gaps;
	struct page_build build = { source, source->file, table_builder_new(page),
				    framed && !exact };
	build.file.fd = fd;
	*cost += TABLE_COST;
	for (unsigned i = 0; i < build.file.segment_count; i++)
		*cost += add_segment(&build, &build.file.segments[i],
				     (int64_t)page << TABLE_PAGE_BITS);
	Table *table = table_builder_finish(build.builder);
	table->is_rough = build.is_rough;
	return table;
}
