#include "collector/query/languages.h"

#include <glib.h>
#include <inttypes.h>

/* One file may have many such functions, so their line tells them apart. */
static bool is_anonymous(const char *function)
{
	static const char *const marks[] = { "<lambda>",  "<genexpr>",  "<listcomp>", "<dictcomp>",
					     "<setcomp>", "(anonymous", "<anonymous", "{closure",
					     "block in ", "block (" };

	for (size_t i = 0; i < G_N_ELEMENTS(marks); i++) {
		if (strstr(function, marks[i]))
			return true;
	}
	return false;
}

/* A named function goes without its line, so that it stays the same from release to release. */
char *source_symbol_label(const struct source_symbol *symbol, enum language language)
{
	/* Java's names hold their package and class. */
	if (!*symbol->file || language == LANGUAGE_JAVA)
		return g_strdup(symbol->function);
	if (symbol->first_line && is_anonymous(symbol->function))
		return g_strdup_printf("%s (%s:%" PRIu32 ")", symbol->function, symbol->file,
				       symbol->first_line);
	return g_strdup_printf("%s (%s)", symbol->function, symbol->file);
}

/* Whether text is a version with CPython's ABI flags, a library's suffix, both, or nothing. */
static bool is_version_suffix(const char *text)
{
	size_t version = strspn(text, "-.0123456789");
	const char *rest = text + version;

	if (version && g_ascii_isdigit(rest[-1]))
		rest += strspn(rest, "dmt");
	else if (version)
		rest--;
	if (g_str_has_prefix(rest, ".so"))
		rest += strlen(".so");
	return !rest[strspn(rest, ".0123456789")];
}

bool dso_is_interpreter(const char *dso)
{
	static const char *const stems[] = { "python", "libpython", "java",    "libjvm", "libjli",
					     "node",   "nodejs",    "libnode", "ruby",   "libruby",
					     "php",    "php-cgi",   "php-fpm", "libphp" };

	for (size_t i = 0; i < G_N_ELEMENTS(stems); i++) {
		if (g_str_has_prefix(dso, stems[i]) && is_version_suffix(dso + strlen(stems[i])))
			return true;
	}
	return false;
}
