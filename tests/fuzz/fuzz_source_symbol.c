/* The input is a symbol of a source module, and also a function and a file that a process chose. */
#include <glib.h>

#include "collector/query/languages.h"

static struct source_symbol parse_checked(const char *name)
{
	struct source_symbol symbol = source_symbol_parse(name);
	g_autofree char *label = source_symbol_label(&symbol, LANGUAGE_PYTHON);

	g_assert(g_utf8_validate(label, -1, NULL) && g_str_has_prefix(label, symbol.function));
	return symbol;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);

	g_free(parse_checked(text).function);
	dso_is_interpreter(text);

	/* No text can move into another field. */
	g_autofree char *made = source_symbol_make(text, text, size);
	struct source_symbol symbol = parse_checked(made);
	g_autofree char *again =
		g_strdup_printf("%s\t%s\t%u", symbol.function, symbol.file, symbol.first_line);
	g_assert(g_str_equal(made, again) && symbol.first_line == size && !strchr(made, '\n'));
	g_free(symbol.function);
	return 0;
}
