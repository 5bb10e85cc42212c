#include "client/text_lines.h"

#include "shared/files.h"
#include "shared/units.h"

void output_line(struct output *out, const char *style, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *line = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	terminal_append(out->text, out->colour ? style : NULL,
			(struct span){ (const uint8_t *)line, strlen(line) }, SIZE_MAX);
	g_string_append_c(out->text, '\n');
}

void output_warnings(struct output *out, json_t *answer)
{
	size_t index;
	json_t *warning;

	json_array_foreach(json_object_get(answer, "warnings"), index, warning)
		output_line(out, STYLE_YELLOW, "Warning: %s", json_string_value(warning) ?: "");
}

struct error *output_print(const struct output *out)
{
	return fd_write_all(STDOUT_FILENO,
			    (struct span){ (const uint8_t *)out->text->str, out->text->len },
			    "standard output");
}

bool read_time(json_t *object, const char *key, int64_t *ns)
{
	g_autoptr(Error) err = parse_time(text_of(object, key), 0, ns);

	return !err;
}
