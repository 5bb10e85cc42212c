#include "shared/symbols/source_module.h"

#include <inttypes.h>
#include <string.h>

#include "shared/printable.h"

enum {
	FUNCTION_BYTES_MAX = 1024,
	FILE_BYTES_MAX = 1024,
};

static const char *const paths[LANGUAGE_COUNT] = {
	[LANGUAGE_PYTHON] = "[python]",
	[LANGUAGE_JAVA] = "[java]",
	[LANGUAGE_JAVASCRIPT] = "[javascript]",
	[LANGUAGE_RUBY] = "[ruby]",
	[LANGUAGE_PHP] = "[php]",
};

const char *source_module_path(enum language language)
{
	return paths[language];
}

enum language source_module_language(const char *path)
{
	for (enum language language = 0; path[0] == '[' && language < LANGUAGE_COUNT; language++)
		if (paths[language] && g_str_equal(path, paths[language]))
			return language;
	return LANGUAGE_NATIVE;
}

char *source_symbol_make(const char *function, const char *file, uint32_t first_line)
{
	/* A path's end says more than its start. */
	size_t file_size = strlen(file);
	g_autofree char *shown_file =
		printable_text(file + file_size - MIN(file_size, FILE_BYTES_MAX), -1, '?');
	g_autofree char *shown_function =
		printable_text(function, (gssize)strnlen(function, FUNCTION_BYTES_MAX), '?');
	return g_strdup_printf("%s\t%s\t%" PRIu32, shown_function, shown_file, first_line);
}

/* Ends the text at its first tab, and returns what follows. */
static char *split_field(char *text)
{
	char *end = strchrnul(text, '\t');
	if (*end)
		*end++ = '\0';
	return end;
}

struct source_symbol source_symbol_parse(const char *name)
{
	char *function = g_utf8_make_valid(name, -1);
	char *file = split_field(function);
	guint64 first_line = 0;
	g_ascii_string_to_unsigned(split_field(file), 10, 0, UINT32_MAX, &first_line, NULL);
	return (struct source_symbol){ function, file, first_line };
}
