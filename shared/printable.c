#include "shared/printable.h"

#include <stdbool.h>

static bool is_control(gunichar character)
{
	/* The separators of lines and paragraphs, and the bidirectional overrides and isolates. */
	return g_unichar_iscntrl(character) || (character >= 0x2028 && character <= 0x202e) ||
	       (character >= 0x2066 && character <= 0x2069);
}

char *printable_text(const char *text, gssize size, char stand_in)
{
	char *valid = g_utf8_make_valid(text, size);
	char *out = valid;

	for (const char *at = valid; *at;) {
		gunichar character = g_utf8_get_char(at);

		at = g_utf8_next_char(at);
		out += g_unichar_to_utf8(is_control(character) ? (gunichar)stand_in : character,
					 out);
	}
	*out = '\0';
	return valid;
}

void printable_append(GString *text, const char *value)
{
	g_autofree char *shown = printable_text(value, -1, '?');

	g_string_append(text, shown);
}
