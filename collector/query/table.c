#include "collector/query/table.h"

#include "collector/query/groups.h"
#include "shared/printable.h"

enum {
	PIECE_SIZE = 128 << 10,
	COLUMN_WIDTH_MAX = 60
};

struct lines {
	struct table table;
	size_t next;
	GString *text; /* what is not sent yet */
	void (*add_row)(struct lines *lines, size_t row);
	unsigned widths[GROUP_KEYS_MAX];
};

static struct error *next_piece(void *context, GByteArray *out)
{
	struct lines *lines = context;

	while (lines->next < lines->table.row_count && lines->text->len < PIECE_SIZE)
		lines->add_row(lines, lines->next++);
	put_bytes(out, lines->text->str, lines->text->len);
	g_string_truncate(lines->text, 0);
	return NULL;
}

static void lines_free(void *context)
{
	struct lines *lines = context;

	lines->table.release(lines->table.context);
	g_string_free(lines->text, true);
	g_free(lines);
}

static struct lines *lines_new(const struct table *table, const char *head)
{
	struct lines *lines = g_new0(struct lines, 1);

	lines->table = *table;
	lines->text = g_string_new(head);
	return lines;
}

void table_add_printable(GString *text, const char *value)
{
	g_autofree char *shown = printable_text(value, -1, '?');

	g_string_append(text, shown);
}

static const char *heading_of(const char *key)
{
	static const char *const headings[][2] = {
		{ "comm", "Command" },
		{ "dso", "Shared Object" },
		{ "symbol", "Symbol" },
		{ "host", "Host" },
		{ "pid", "Pid" },
		{ "tid", "Tid" },
		{ "cpu", "CPU" },
		{ "cgroup", "Cgroup" },
		{ "container", "Container" },
		{ "unit", "Unit" },
		{ "pod", "Pod" },
		{ "srcline", "Source:Line" },
		{ "srcfile", "Source File" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(headings); i++) {
		if (g_str_equal(key, headings[i][0]))
			return headings[i][1];
	}
	return key;
}

static const char *mark_of(const struct table *table, size_t row, unsigned key)
{
	return table->mark ? table->mark(table->context, row, key) : "";
}

static void add_cell(struct lines *lines, unsigned key, const char *mark, const char *value)
{
	g_string_append_printf(lines->text, "  %s", mark);
	table_add_printable(lines->text, value);
	if (!lines->table.keys[key + 1]) {
		g_string_append_c(lines->text, '\n');
		return;
	}
	for (size_t width = strlen(mark) + g_utf8_strlen(value, -1); width < lines->widths[key];
	     width++)
		g_string_append_c(lines->text, ' ');
}

static void add_text_row(struct lines *lines, size_t row)
{
	const struct table *table = &lines->table;

	table->add_figures(table->context, row, lines->text);
	for (unsigned key = 0; table->keys[key]; key++)
		add_cell(lines, key, mark_of(table, row, key),
			 table->value(table->context, row, key));
}

static void measure_columns(struct lines *lines)
{
	const struct table *table = &lines->table;

	for (unsigned key = 0; table->keys[key]; key++) {
		size_t width = strlen(heading_of(table->keys[key]));

		for (size_t row = 0; row < table->row_count; row++)
			width = MAX(
				width,
				strlen(mark_of(table, row, key)) +
					g_utf8_strlen(table->value(table->context, row, key), -1));
		lines->widths[key] = MIN(width, COLUMN_WIDTH_MAX);
	}
}

void table_reply_text(Request *request, const struct table *table, const char *head,
		      const char *figure_headings, const char *figure_rules)
{
	struct lines *lines = lines_new(table, head);

	lines->add_row = add_text_row;
	measure_columns(lines);
	g_string_append_printf(lines->text, "#\n# %s", figure_headings);
	for (unsigned key = 0; table->keys[key]; key++)
		add_cell(lines, key, "", heading_of(table->keys[key]));
	g_string_append_printf(lines->text, "# %s", figure_rules);
	for (unsigned key = 0; table->keys[key]; key++) {
		g_autofree char *dots = g_strnfill(lines->widths[key], '.');
		add_cell(lines, key, "", dots);
	}
	g_string_append(lines->text, "#\n");
	request_reply_stream(request, &(struct reply_stream){ "text/plain; charset=utf-8", NULL,
							      next_piece, lines_free, lines });
}

/* RFC 4180. A spreadsheet would run a cell that starts like a formula, unless a ' comes first. */
static void add_csv_text(GString *text, const char *value)
{
	bool quoted = value[strcspn(value, ",\"\r\n;\t")] != '\0';

	if (quoted)
		g_string_append_c(text, '"');
	if (*value && strchr("=+-@\t\r", *value))
		g_string_append_c(text, '\'');
	for (const char *at = value; *at; at++) {
		if (*at == '"')
			g_string_append_c(text, '"');
		g_string_append_c(text, *at);
	}
	if (quoted)
		g_string_append_c(text, '"');
}

static void add_csv_row(struct lines *lines, size_t row)
{
	const struct table *table = &lines->table;

	for (unsigned key = 0; table->keys[key]; key++) {
		const char *value = table->value(table->context, row, key);

		if (key_is_number(table->keys[key]))
			g_string_append(lines->text, value);
		else
			add_csv_text(lines->text, value);
		g_string_append_c(lines->text, ',');
	}
	table->add_figures(table->context, row, lines->text);
	g_string_append(lines->text, "\r\n");
}

void table_reply_csv(Request *request, const struct table *table, const char *figure_headings)
{
	struct lines *lines = lines_new(table, NULL);

	lines->add_row = add_csv_row;
	for (unsigned key = 0; table->keys[key]; key++)
		g_string_append_printf(lines->text, "%s,", table->keys[key]);
	g_string_append_printf(lines->text, "%s\r\n", figure_headings);
	request_reply_stream(request, &(struct reply_stream){ "text/csv; charset=utf-8", NULL,
							      next_piece, lines_free, lines });
}
