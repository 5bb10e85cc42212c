/* Whatever a server sends, the client shows it without controls and within its width. */
#include "client/terminal.h"

enum {
	WIDTH = 40
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *line = g_strndup(size ? (const char *)data : "", size);
	g_autoptr(GString) shown = g_string_new(NULL);

	report_line_style(line);
	diff_line_style(line);
	terminal_append(shown, NULL, (struct span){ size ? data : (const uint8_t *)line, size },
			WIDTH);
	g_assert(g_utf8_validate(shown->str, (gssize)shown->len, NULL));
	g_assert(terminal_width_of(shown->str) <= WIDTH);
	for (const char *at = shown->str; *at; at = g_utf8_next_char(at))
		g_assert(!g_unichar_iscntrl(g_utf8_get_char(at)));
	return 0;
}
