#include "client/table.h"

#include <inttypes.h>

#include "client/text_lines.h"
#include "shared/printable.h"
#include "shared/units.h"

char *table_duration_cell(double ns, const char *format)
{
	static const struct {
		double ns;
		const char *name;
	} units[] = { { 86400e9, "d" }, { 3600e9, "h" }, { 60e9, "m" },
		      { 1e9, "s" },     { 1e6, "ms" },   { 1e3, "us" } };
	size_t i = 0;

	while (i + 1 < G_N_ELEMENTS(units) && ABS(ns) < units[i].ns)
		i++;
	return g_strdup_printf(format, ns / units[i].ns, units[i].name);
}

char *table_age_cell(json_t *row, const char *key, int64_t now_seconds)
{
	int64_t ns = 0;
	g_autoptr(Error) err =
		parse_time(json_string_value(json_object_get(row, key)) ?: "", 0, &ns);
	int64_t seconds = now_seconds - ns / NS_PER_SECOND;

	if (err)
		return g_strdup("-");
	return seconds < 1 ? g_strdup("0s ago")
			   : table_duration_cell((double)seconds * 1e9, "%.0f%s ago");
}

char *table_time_cell(json_t *row, const char *key)
{
	int64_t ns = 0;

	if (!read_time(row, key, &ns))
		return g_strdup("-");

	g_autofree char *exact = format_time(ns);
	return g_strdup_printf("%.*sZ", (int)strcspn(exact, ".Z"), exact);
}

char *table_count_cell(json_t *row, const char *key)
{
	return g_strdup_printf("%" PRId64, (int64_t)json_integer_value(json_object_get(row, key)));
}

char *table_text_cell(json_t *row, const char *key)
{
	return printable_text(json_string_value(json_object_get(row, key)) ?: "", -1, '?');
}

char *table_labels_cell(json_t *row, const char *key)
{
	json_t *labels = json_object_get(row, key);
	GString *text = g_string_new(NULL);
	const char *name;
	json_t *value;

	json_object_foreach(labels, name, value)
		g_string_append_printf(text, "%s%s=%s", text->len ? " " : "", name,
				       json_string_value(value) ?: "");
	return g_string_free(text, false);
}

bool table_row_lacks_chunks(json_t *row)
{
	return json_integer_value(json_object_get(row, "missing_chunks")) ||
	       json_integer_value(json_object_get(row, "dropped_chunks"));
}

static void append_row(GString *out, const struct table_layout *layout, char *const *cells,
		       const size_t *widths, const char *style)
{
	g_autoptr(GString) line = g_string_new(NULL);
	size_t spaces = 0; /* are written only before a text, so that no line ends in them */

	for (unsigned i = 0; i < layout->column_count; i++) {
		size_t padding = widths[i] - terminal_width_of(cells[i]);

		spaces += layout->columns[i].right_aligned ? padding : 0;
		if (*cells[i]) {
			g_string_append_printf(line, "%*s%s", (int)spaces, "", cells[i]);
			spaces = 0;
		}
		spaces += 2 + (layout->columns[i].right_aligned ? 0 : padding);
	}
	terminal_append(out, style, (struct span){ (const uint8_t *)line->str, line->len },
			SIZE_MAX);
	g_string_append_c(out, '\n');
}

void table_append(GString *out, const struct table_layout *layout, json_t *rows,
		  int64_t now_seconds, bool colour)
{
	g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
	size_t count = layout->column_count;
	g_autofree size_t *widths = g_new0(size_t, count);

	for (size_t i = 0; i < count; i++)
		g_ptr_array_add(cells, g_strdup(layout->columns[i].heading));
	for (size_t i = 0; i < json_array_size(rows); i++)
		layout->add_cells(cells, json_array_get(rows, i), now_seconds);

	char *const *texts = (char *const *)cells->pdata;
	for (size_t row = 0; row <= json_array_size(rows); row++)
		for (size_t i = 0; i < count; i++)
			widths[i] = MAX(widths[i], terminal_width_of(texts[row * count + i]));
	append_row(out, layout, texts, widths, colour ? STYLE_BOLD : NULL);
	for (size_t i = 0; i < json_array_size(rows); i++)
		append_row(out, layout, texts + (i + 1) * count, widths,
			   colour && layout->is_amiss(json_array_get(rows, i)) ? STYLE_YELLOW
									       : NULL);
}

void table_append_column(GString *out, json_t *rows, const char *key)
{
	for (size_t i = 0; i < json_array_size(rows); i++) {
		g_autofree char *text = table_text_cell(json_array_get(rows, i), key);

		g_string_append_printf(out, "%s\n", text);
	}
}
