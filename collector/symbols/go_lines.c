#include "collector/symbols/go_lines.h"

#include <inttypes.h>

#include "collector/symbols/source_writer.h"
#include "shared/symbols/go_table.h"

/*
 * The most that each adds to the table. Functions can share data, so the input's size is no bound.
 */
enum {
	PC_VALUE_BYTES = 8,
	SCOPE_BYTES = sizeof(struct source_scope),
};

struct pc_value {
	uint32_t end;
	int32_t value;
};

struct conversion {
	struct go_table table;
	struct span inlines;
	SourceWriter *writer;
	GHashTable *texts; /* their numbers, by their address in the table */
	int64_t budget;

	struct go_function function;
	GArray *files, *lines, *calls; /* struct pc_value */
	GArray *scopes; /* the function's, then those of its inlined calls; 0 where unknown */
};

static uint32_t text_number(struct conversion *work, const char *text)
{
	void *number = NULL;

	if (text && !g_hash_table_lookup_extended(work->texts, text, NULL, &number)) {
		number = GUINT_TO_POINTER(source_writer_text(work->writer, text));
		g_hash_table_insert(work->texts, (char *)text, number);
		work->budget -= (int64_t)strlen(text) + PC_VALUE_BYTES;
	}
	return GPOINTER_TO_UINT(number);
}

/* The last entry has no value, and no end. */
static void read_pc_values(struct conversion *work, uint32_t position, GArray *out)
{
	g_array_set_size(out, 0);
	for (struct go_runs runs = go_runs_open(&work->table, position);
	     work->budget > 0 && go_runs_next(&runs); work->budget -= PC_VALUE_BYTES)
		g_array_append_vals(out, &(struct pc_value){ runs.end, runs.value }, 1);
	g_array_append_vals(out, &(struct pc_value){ UINT32_MAX, -1 }, 1);
}

static struct pc_value value_at(const GArray *runs, uint32_t offset)
{
	unsigned low = 0;

	for (unsigned high = runs->len - 1; low < high;) {
		unsigned middle = low + (high - low) / 2;

		if (g_array_index(runs, struct pc_value, middle).end > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return g_array_index(runs, struct pc_value, low);
}

/* Where the inlined call is unknown, so is the line: it would be one of another function. */
static struct source_row row_at(struct conversion *work, uint32_t offset)
{
	uint64_t index = (uint64_t)value_at(work->calls, offset).value + 1;
	uint32_t scope =
		index < work->scopes->len ? g_array_index(work->scopes, uint32_t, index) : 0;
	const char *file =
		go_table_file(&work->table, &work->function, value_at(work->files, offset).value);

	if (!scope)
		return (struct source_row){ .scope = g_array_index(work->scopes, uint32_t, 0) };
	return (struct source_row){ 0, scope, text_number(work, file),
				    MAX(value_at(work->lines, offset).value, 0) };
}

static void add_scope(struct conversion *work, const char *name, uint32_t start_line,
		      struct source_row call)
{
	struct source_scope scope = { call.scope, text_number(work, name), start_line, call.file,
				      call.line };
	uint32_t number = source_writer_scope(work->writer, &scope);

	g_array_append_val(work->scopes, number);
	work->budget -= SCOPE_BYTES;
}

/* A call is listed after the one that it was inlined into. */
static void add_scopes(struct conversion *work)
{
	struct go_inlined_call call;
	int32_t highest = -1;

	for (unsigned i = 0; i < work->calls->len; i++)
		highest = MAX(highest, g_array_index(work->calls, struct pc_value, i).value);
	g_array_set_size(work->scopes, 0);
	add_scope(work, work->function.name, work->function.start_line, (struct source_row){ 0 });
	for (int64_t i = 0;
	     i <= highest && work->budget > 0 &&
	     go_table_inlined_call(&work->table, work->inlines, &work->function, i, &call);
	     i++)
		add_scope(work, call.name, call.start_line, row_at(work, call.caller_offset));
}

static void convert_function(struct conversion *work, const struct layout *layout)
{
	struct symbol code = { work->function.start, work->function.end };

	if (!layout_translate(layout, &code) || code.end <= code.start || code.end > UINT32_MAX)
		return;
	read_pc_values(work, work->function.file_runs, work->files);
	read_pc_values(work, work->function.line_runs, work->lines);
	read_pc_values(work, work->function.call_runs, work->calls);
	add_scopes(work);
	for (uint32_t at = 0, size = code.end - code.start, end; at < size; at = end) {
		struct source_row row = row_at(work, at);

		end = MIN(MIN(value_at(work->files, at).end, value_at(work->lines, at).end),
			  MIN(value_at(work->calls, at).end, size));
		row.offset = code.start + at;
		source_writer_row(work->writer, row, end - at);
	}
}

static struct span find_inlines(Elf *elf, const struct go_table *table)
{
	GElf_Shdr header;
	Elf_Scn *copy = elf_section_named(elf, GO_INLINES_SECTION, &header);
	uint64_t position = 0;

	return copy ? elf_section_bytes(copy) : go_table_find_inlines(elf, table, &position);
}

struct error *go_lines_convert(Elf *elf, uint64_t size_max, GByteArray *table)
{
	g_autoptr(SourceWriter) writer = source_writer_new();
	g_autoptr(GHashTable) texts = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) files = g_array_new(false, false, sizeof(struct pc_value));
	g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct pc_value));
	g_autoptr(GArray) calls = g_array_new(false, false, sizeof(struct pc_value));
	g_autoptr(GArray) scopes = g_array_new(false, false, sizeof(uint32_t));
	struct conversion work = { .writer = writer,
				   .texts = texts,
				   .budget = (int64_t)MIN(size_max, INT32_MAX),
				   .files = files,
				   .lines = lines,
				   .calls = calls,
				   .scopes = scopes };

	if (!go_table_open(elf, &work.table) || !work.table.has_sources)
		return NULL;

	struct layout layout = layout_read(elf);
	work.inlines = find_inlines(elf, &work.table);
	for (uint64_t i = 0; work.budget > 0 && go_table_function(&work.table, i, &work.function);
	     i++)
		convert_function(&work, &layout);
	if (work.budget <= 0)
		return error_new(ERROR_LIMIT,
				 "its lines would take more than %" PRIu64
				 " MiB: raise the collector's --memory",
				 size_max >> 20);
	source_writer_finish(writer, table);
	return NULL;
}
