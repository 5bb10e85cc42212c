/* Each line of the input is an event of one stream, and the first is also the one asked for. */
#include "collector/query/events.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	g_autoptr(GPtrArray) names = g_ptr_array_new();

	if (!lines[0])
		return 0;
	for (char **line = lines; *line; line++)
		g_ptr_array_add(names, *line);

	g_autoptr(GArray) keys = event_identities_of_names(names, lines[0]);
	g_autofree char *asked = event_canonical_name(lines[0]);
	g_assert_cmpstr(event_identity_at(keys, 0)->key, ==, asked);
	return 0;
}
