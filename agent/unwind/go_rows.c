#include "agent/unwind/go_rows.h"

#include "agent/unwind/instruction.h"

enum {
	TABLE_SEARCH_MAX = 256 << 20,
	SEARCH_STEP = 64 << 10,
	RECORD_SIZE_MAX = 48,
	NAME_SIZE_MAX = 48,
	RUNS_SIZE_MAX = 256 << 10,
	FUNCTION_COST = 64, /* of finding its parts, in bytes that take as long to interpret */
	PAGE_COST_MAX = 1 << 20,
	SWITCHING_SIZE_MAX = 4096, /* that is searched for the instruction which switches stacks */
	FRAME_SIZE_MAX = 1 << 30,
	/* A function's flags. Tables have them from Go 1.18 on. */
	FLAG_TOP_FRAME = 1,
	FLAG_WRITES_SP = 2,
};

enum role {
	ROLE_PLAIN,
	ROLE_OUTERMOST,
	ROLE_SWITCHES, /* it moves sp to another stack, or by an amount that the table lacks */
	/* The same, having saved in the goroutine its own sp, or that of its caller. */
	ROLE_SAVES_SP,
	ROLE_SAVES_CALLERS_SP,
};

struct go_reader {
	const struct go_index *index;
	const struct architecture *architecture;
	const struct code *code;
	TableBuilder *builder;
	FileWindow pairs, records, names, runs, instructions;
	size_t cost;
};

struct function {
	uint64_t start, end;
	uint32_t name, sp_runs;
	uint8_t flags;
};

static uint64_t read_word(struct cursor *cursor, const struct go_table *table)
{
	return table->word == 8 ? cursor_u64(cursor) : cursor_u32(cursor);
}

/* A function's start, its record and its end. */
static struct cursor read_pair(const struct go_index *index, FileWindow *window, uint64_t i)
{
	const struct go_table *table = &index->table;
	return cursor_over(
		file_window_read(window, table->address + index->parts.pairs + i * 2 * table->word,
				 (size_t)3 * table->word));
}

static bool read_header(FileWindow *window, uint64_t address, struct go_index *index)
{
	struct span header = file_window_read(window, address, GO_HEADER_SIZE_MAX);
	if (!go_table_parse_header(header, &index->table, &index->parts))
		return false;
	index->table.address = address;
	return index->table.pointer == window->file->architecture.word_size &&
	       index->table.count - 1 < UINT32_MAX && !header.data[4] && !header.data[5];
}

/* In a position-independent file, a C linker merges the table into .data.rel.ro. */
static bool search_header(FileWindow *window, Elf *elf, struct go_index *index, size_t *cost)
{
	static const uint8_t magic[] = { 0xff, 0xff, 0xff, 0, 0 }; /* after the version's byte */
	GElf_Shdr section;
	if (!elf_section_named(elf, ".go.buildinfo", &section) ||
	    !elf_section_named(elf, ".data.rel.ro", &section))
		return false;
	for (uint64_t into = 0; into < MIN(section.sh_size, TABLE_SEARCH_MAX); into += 8) {
		uint64_t address = section.sh_addr + into;
		struct span word =
			file_window_read(window, address, into % SEARCH_STEP ? 8 : SEARCH_STEP);
		*cost += 8 / BYTES_READ_FOR_ONE;
		if (word.size < 8)
			return false;
		if (memcmp(word.data + 1, magic, sizeof(magic)) == 0 &&
		    read_header(window, address, index) && index->table.text)
			return true;
	}
	return false;
}

struct go_index *go_index_read(const struct code_file *file, Elf *elf, size_t *cost)
{
	g_auto(FileWindow) window = { file };
	struct go_index index;
	GElf_Shdr section;
	if (go_table_section(elf, &section) ? !read_header(&window, section.sh_addr, &index)
					    : !search_header(&window, elf, &index, cost))
		return NULL;
	struct cursor last = read_pair(&index, &window, index.table.count);
	if (!go_table_find_text(elf, &index.table, read_word(&last, &index.table)))
		return NULL;
	return g_memdup2(&index, sizeof(index));
}

static struct span read_part(struct go_reader *reader, FileWindow *window, uint64_t offset,
			     size_t size)
{
	reader->cost += size / BYTES_READ_FOR_ONE;
	return file_window_read(window, reader->index->table.address + offset, size);
}

static bool read_function(struct go_reader *reader, uint64_t i, struct function *function)
{
	const struct go_table *table = &reader->index->table;
	reader->cost += FUNCTION_COST;
	struct cursor pair = read_pair(reader->index, &reader->pairs, i);
	function->start = table->text + read_word(&pair, table);
	struct cursor record = cursor_over(
		read_part(reader, &reader->records,
			  reader->index->parts.records + read_word(&pair, table), RECORD_SIZE_MAX));
	function->end = table->text + read_word(&pair, table);
	read_word(&record, table); /* the start again */
	function->name = cursor_u32(&record);
	cursor_array(&record, 2, sizeof(uint32_t)); /* arguments and defers */
	function->sp_runs = cursor_u32(&record);
	/* Files, lines, further tables, the unit, the first line, and the runtime's number for it.
	 */
	cursor_array(&record, 4 + table->has_sources, sizeof(uint32_t));
	cursor_u8(&record);
	function->flags = table->relative ? cursor_u8(&record) : 0;
	return !pair.overrun && !record.overrun && function->end - function->start <= UINT32_MAX;
}

static enum role find_role(struct go_reader *reader, const struct function *function)
{
	static const struct {
		const char *name;
		enum role role;
	} known[] = {
		/* The goroutine that called it may already run on another thread. */
		{ "runtime.mcall", ROLE_OUTERMOST },
		{ "runtime.sigtramp", ROLE_PLAIN }, /* the kernel's signal frame follows */
		{ "runtime.clone", ROLE_PLAIN },    /* only the new thread switches */
		{ "runtime.systemstack", ROLE_SAVES_SP },
		{ "runtime.morestack", ROLE_SAVES_CALLERS_SP },
		/* For tables without flags. */
		{ "runtime.goexit", ROLE_OUTERMOST },
		{ "runtime.mstart", ROLE_OUTERMOST },
		{ "runtime.rt0_go", ROLE_OUTERMOST },
		{ "runtime.asmcgocall", ROLE_SWITCHES },
		{ "runtime.cgocallback", ROLE_SWITCHES },
		{ "runtime.nanotime1", ROLE_SWITCHES },
		{ "runtime.walltime1", ROLE_SWITCHES },
		{ "time.now", ROLE_SWITCHES },
	};
	if (reader->index->table.relative && !(function->flags & (FLAG_TOP_FRAME | FLAG_WRITES_SP)))
		return ROLE_PLAIN;
	struct span name = read_part(reader, &reader->names,
				     reader->index->parts.names + function->name, NAME_SIZE_MAX);
	for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
		size_t size = strlen(known[i].name) + 1;
		if (name.size >= size && memcmp(name.data, known[i].name, size) == 0)
			return known[i].role;
	}
	if (function->flags & FLAG_TOP_FRAME)
		return ROLE_OUTERMOST;
	return function->flags & FLAG_WRITES_SP ? ROLE_SWITCHES : ROLE_PLAIN;
}

/* From the first instruction that loses sp on, the frame pointer is all that leads to the caller.
 */
struct stack_switch {
	int64_t start;
	bool has_frame; /* its own, which it gives up before it returns */
};

static struct stack_switch find_switch(struct go_reader *reader, const struct function *function,
				       int64_t start)
{
	size_t size = MIN(function->end - function->start, SWITCHING_SIZE_MAX);
	struct stack_switch found = { INT64_MAX };
	if (start < 0 || start > UINT32_MAX - SWITCHING_SIZE_MAX)
		return found;
	struct code code = { reader->architecture,
			     file_window_read(&reader->instructions, function->start, size),
			     start };
	reader->cost += size;
	for (uint32_t at = code.offset; at < code_end(&code);) {
		struct instruction instruction = instruction_decode(&code, at);
		at += instruction.size;
		found.has_frame |= instruction.fp_effect == FP_FROM_SP;
		/* The table lacks what assembly subtracts, so a frame's pointer is used at once. */
		if (instruction.loses_sp || found.has_frame) {
			found.start = at;
			break;
		}
	}
	return found;
}

/* size is what the function has taken of the stack. */
static struct rule frame_rule(const struct architecture *architecture, int32_t size)
{
	struct rule rule = rule_frameless(architecture, size);
	if (size > 0 && architecture->elf_machine == EM_X86_64) {
		rule.saved[SAVED_FP] = reg_rule_below(16);
	} else if (size > 0 && architecture->elf_machine == EM_AARCH64) {
		rule.saved[SAVED_RETURN] = reg_rule_below(size);
		rule.saved[SAVED_FP] = reg_rule_below(size + 8);
	}
	return rule;
}

/* Go before 1.21, and all Go on arm64, makes the frame before it saves the frame pointer. */
static void add_prologue(struct go_reader *reader, int64_t start, int32_t size)
{
	const struct code *code = reader->code;
	if (size <= 0 || start < code->offset || start >= code_end(code))
		return;
	struct instruction first = instruction_decode(code, start);
	struct rule rule = frame_rule(reader->architecture, size);
	rule.saved[SAVED_FP] = reg_rule_below(0);
	if (first.stores & 1 << SAVED_FP)
		table_builder_add(reader->builder, start, start + first.size, &rule);
}

/*
 * Without a frame of its own, the frame pointer passes over the caller. The kernel can ask the
 * goroutine, whose layout is known for the tables of Go 1.18 to 1.20 that have such functions.
 */
static struct rule switch_rule(const struct go_reader *reader, enum role role, bool has_frame)
{
	struct rule rule = { RULE_FRAME_POINTER };
	if (role >= ROLE_SAVES_SP && !has_frame && reader->index->table.relative &&
	    reader->architecture->elf_machine == EM_X86_64)
		rule.cfa =
			(struct reg_rule){ REG_RULE_GOROUTINE,
					   .offset = role == ROLE_SAVES_SP ? sizeof(uint64_t) : 0 };
	return rule;
}

static void add_function(struct go_reader *reader, const struct function *function)
{
	int64_t start = code_offset_of(reader->code, function->start);
	uint32_t size = function->end - function->start;
	enum role role = find_role(reader, function);
	struct rule rule = rule_outermost();
	if (role == ROLE_OUTERMOST)
		table_builder_add(reader->builder, start, start + size, &rule);
	if (role == ROLE_OUTERMOST || !function->sp_runs)
		return;

	struct stack_switch switched = role >= ROLE_SWITCHES ? find_switch(reader, function, start)
							     : (struct stack_switch){ INT64_MAX };
	struct rule beyond = switch_rule(reader, role, switched.has_frame);
	/* A run takes fewer bytes than twice its code. */
	struct span bytes =
		read_part(reader, &reader->runs, reader->index->parts.runs + function->sp_runs,
			  MIN(2 * (size_t)size + 16, RUNS_SIZE_MAX));
	struct go_runs runs = { cursor_over(bytes), reader->index->table.quantum, 0, -1 };
	for (uint32_t from = 0, before = 0;
	     from < size && go_runs_next(&runs) && (uint32_t)runs.value < FRAME_SIZE_MAX;
	     from = runs.end, before = runs.value) {
		int64_t end = start + MIN(runs.end, size);
		if (runs.value || !switched.has_frame)
			table_builder_add(reader->builder, MAX(start + from, switched.start), end,
					  &beyond);
		if (!before && runs.value > reader->architecture->word_size)
			add_prologue(reader, start + from, runs.value);
		rule = frame_rule(reader->architecture, runs.value);
		table_builder_add(reader->builder, start + from, end, &rule);
	}
}

/* The last function that starts at or before the address, or else the first. */
static uint64_t find_function(struct go_reader *reader, uint64_t address)
{
	const struct go_table *table = &reader->index->table;
	uint64_t low = 0, high = table->count;
	while (high - low > 1) {
		uint64_t middle = low + (high - low) / 2;
		struct cursor pair = read_pair(reader->index, &reader->pairs, middle);
		if (table->text + read_word(&pair, table) <= address)
			low = middle;
		else
			high = middle;
	}
	return low;
}

size_t go_add_rows(const struct go_index *index, const struct code_file *file,
		   const struct code *code, TableBuilder *builder)
{
	if (!index)
		return 0;
	struct go_reader reader = {
		index,   &file->architecture, code, builder, { file }, { file }, { file }, { file },
		{ file }
	};
	struct function function;
	for (uint64_t i = find_function(&reader, code->address);
	     i < index->table.count && reader.cost < PAGE_COST_MAX &&
	     read_function(&reader, i, &function) &&
	     function.start < code->address + code->bytes.size;
	     i++)
		add_function(&reader, &function);
	FileWindow *windows[] = { &reader.pairs, &reader.records, &reader.names, &reader.runs,
				  &reader.instructions };
	for (size_t i = 0; i < G_N_ELEMENTS(windows); i++)
		file_window_clear(windows[i]);
	return reader.cost;
}
