#include "client/terminal.h"

#include "shared/files.h"
#include "shared/printable.h"

#define STYLE_PLAIN "\033[0m"

/* perf report's thresholds. */
#define HOT_PERCENT 5.0
#define WARM_PERCENT 0.5

enum {
	LINE_HELD_MAX = 1 << 20
};

bool terminal_is_capable(int fd)
{
	return isatty(fd) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

bool terminal_uses_colour(enum colour_choice choice)
{
	if (choice != COLOUR_AUTO)
		return choice == COLOUR_ALWAYS;
	return terminal_is_capable(STDOUT_FILENO) && !*(g_getenv("NO_COLOR") ?: "");
}

static size_t cells_of(const char *character)
{
	gunichar code = g_utf8_get_char(character);

	return g_unichar_iszerowidth(code) ? 0 : 1 + !!g_unichar_iswide(code);
}

size_t terminal_width_of(const char *text)
{
	size_t width = 0;

	for (; *text; text = g_utf8_next_char(text))
		width += cells_of(text);
	return width;
}

void terminal_append(GString *out, const char *style, struct span text, size_t width)
{
	g_autofree char *shown = printable_text((const char *)text.data, (gssize)text.size, '?');
	const char *end = shown;

	for (; *end && cells_of(end) <= width; end = g_utf8_next_char(end))
		width -= cells_of(end);
	g_string_append(out, style ?: "");
	g_string_append_len(out, shown, end - shown);
	g_string_append(out, style ? STYLE_PLAIN : "");
}

void terminal_append_json(GString *out, json_t *value)
{
	g_autofree char *text = json_dumps(value, JSON_INDENT(2) | JSON_ENSURE_ASCII);

	g_string_append_printf(out, "%s\n", text);
}

static const char *comment_style(const char *line)
{
	static const char *const warnings[] = { "# Lost", "# Missing", "# Throttled", "# Unsampled",
						"# Warning" };

	for (size_t i = 0; i < G_N_ELEMENTS(warnings); i++) {
		if (g_str_has_prefix(line, warnings[i]))
			return STYLE_YELLOW;
	}
	return STYLE_DIM;
}

const char *comment_line_style(const char *line)
{
	return *line == '#' ? comment_style(line) : NULL;
}

const char *report_line_style(const char *line)
{
	double percent = g_ascii_strtod(line, NULL);

	if (*line == '#')
		return comment_style(line);
	if (percent >= HOT_PERCENT)
		return STYLE_RED;
	return percent >= WARM_PERCENT ? STYLE_GREEN : NULL;
}

/* A row starts "BASE%  SHARE%  CHANGE% *", with the star only beyond sampling noise. */
const char *diff_line_style(const char *line)
{
	double change = 0;
	char *end = NULL;

	if (*line == '#')
		return comment_style(line);
	for (int column = 0; column < 3; column++, line = end + 1) {
		change = g_ascii_strtod(line, &end);
		if (*end != '%')
			return NULL;
	}
	if (!g_str_has_prefix(line, " *"))
		return NULL;
	return change > 0 ? STYLE_RED : STYLE_GREEN;
}

static void move_line(struct printer *printer, GString *out)
{
	GString *line = printer->line;
	bool ends_in_return = line->len && line->str[line->len - 1] == '\r';

	terminal_append(out, printer->styler ? printer->styler(line->str) : NULL,
			(struct span){ (const uint8_t *)line->str, line->len - ends_in_return },
			SIZE_MAX);
	g_string_truncate(line, 0);
}

static struct error *print(const void *data, size_t size)
{
	return fd_write_all(STDOUT_FILENO, (struct span){ data, size }, "standard output");
}

struct error *printer_take(void *context, struct span piece)
{
	struct printer *printer = context;
	g_autoptr(GString) out = g_string_new(NULL);

	if (printer->exact)
		return print(piece.data, piece.size);
	printer->line = printer->line ?: g_string_new(NULL);
	for (size_t i = 0; i < piece.size; i++) {
		bool ends = piece.data[i] == '\n';

		if (ends || printer->line->len == LINE_HELD_MAX)
			move_line(printer, out);
		g_string_append_c(ends ? out : printer->line, (char)piece.data[i]);
	}
	return print(out->str, out->len);
}

void printer_clear(struct printer *printer)
{
	if (!printer->line)
		return;
	if (printer->line->len)
		error_free(printer_take(printer, (struct span){ (const uint8_t *)"\n", 1 }));
	g_string_free(printer->line, true);
}
