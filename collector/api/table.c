#include "collector/api/table.h"

#include "collector/api/parameters.h"
#include "collector/query/exec/groups.h"
#include "shared/printable.h"

enum {
	DEFAULT_LIMIT = 100,
	PIECE_SIZE = 128 << 10,
	COLUMN_WIDTH_MAX = 60
};

struct error *table_read_parameters(const Request *request, struct table_parameters *parameters)
{
	static const char *const formats[] = { "json", "text", "csv", NULL };

	*parameters = (struct table_parameters){
		.by = request_parameter(request, "by") ?: "comm,dso,symbol",
		.limit = DEFAULT_LIMIT,
	};
	TRY(parameters_read_choice(request, "format", formats, &parameters->format));
	return parameters_read_count(request, "limit", 0, INT64_MAX, &parameters->limit);
}

static void write_json_row(JsonWriter *writer, const void *context, size_t row)
{
	const struct table *table = context;
	json_t *object = json_object();

	for (unsigned key = 0; table->keys[key]; key++) {
		const char *value = table->value(table->source, row, key);

		json_object_set_new(object, table->keys[key],
				    sample_key_has_flag(table->keys[key], KEY_NUMBER)
					    ? json_integer(g_ascii_strtoll(value, NULL, 10))
					    : json_text(value));
	}
	table->add_json_figures(table->source, row, object);
	json_writer_value(writer, NULL, object);
}

static void table_free(void *data)
{
	struct table *table = data;

	table->free_source(table->source);
	g_free(table);
}

void table_reply_json(Request *request, const struct table *table, json_t *head)
{
	struct table *kept = g_memdup2(table, sizeof(*table));
	JsonWriter *writer = json_writer_new(kept, table_free);

	json_writer_begin_object(writer, NULL, head);
	json_writer_lazy_array(writer, "rows", kept->row_count, write_json_row, kept);
	json_writer_end_object(writer);
	request_reply_json_stream(request, writer);
}

/* A reply in text or CSV that is being sent. */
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

	lines->table.free_source(lines->table.source);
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

static const char *heading_of(const char *name)
{
	enum sample_key key = sample_key_find(name, KEY_OF_ANY);

	return key == SAMPLE_KEY_NONE ? name : sample_keys[key].heading;
}

static const char *prefix_of(const struct table *table, size_t row, unsigned key)
{
	return table->prefix ? table->prefix(table->source, row, key) : "";
}

static void add_cell(struct lines *lines, unsigned key, const char *prefix, const char *value)
{
	g_string_append_printf(lines->text, "  %s", prefix);
	printable_append(lines->text, value);
	if (!lines->table.keys[key + 1]) {
		g_string_append_c(lines->text, '\n');
		return;
	}
	for (size_t width = strlen(prefix) + g_utf8_strlen(value, -1); width < lines->widths[key];
	     width++)
		g_string_append_c(lines->text, ' ');
}

static void add_text_row(struct lines *lines, size_t row)
{
	const struct table *table = &lines->table;

	table->add_text_figures(table->source, row, lines->text);
	for (unsigned key = 0; table->keys[key]; key++)
		add_cell(lines, key, prefix_of(table, row, key),
			 table->value(table->source, row, key));
}

static void measure_columns(struct lines *lines)
{
	const struct table *table = &lines->table;

	for (unsigned key = 0; table->keys[key]; key++) {
		size_t width = strlen(heading_of(table->keys[key]));

		for (size_t row = 0; row < table->row_count; row++)
			width = MAX(
				width,
				strlen(prefix_of(table, row, key)) +
					g_utf8_strlen(table->value(table->source, row, key), -1));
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
	request_reply_stream(request, &(struct byte_stream){ "text/plain; charset=utf-8", NULL,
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
		const char *value = table->value(table->source, row, key);

		if (sample_key_has_flag(table->keys[key], KEY_NUMBER))
			g_string_append(lines->text, value);
		else
			add_csv_text(lines->text, value);
		g_string_append_c(lines->text, ',');
	}
	table->add_csv_figures(table->source, row, lines->text);
	g_string_append(lines->text, "\r\n");
}

void table_reply_csv(Request *request, const struct table *table, const char *figure_headings)
{
	struct lines *lines = lines_new(table, NULL);

	lines->add_row = add_csv_row;
	for (unsigned key = 0; table->keys[key]; key++)
		g_string_append_printf(lines->text, "%s,", table->keys[key]);
	g_string_append_printf(lines->text, "%s\r\n", figure_headings);
	request_reply_stream(request, &(struct byte_stream){ "text/csv; charset=utf-8", NULL,
							     next_piece, lines_free, lines });
}
