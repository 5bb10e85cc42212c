#include "shared/perf/probe_text.h"

#include <glib.h>
#include <string.h>

/* Returns the first of stops that is not in quotes, and with nests not in <> either. */
static const char *find_stop(const char *at, const char *stops, bool nests)
{
	bool quoted = false;
	for (size_t depth = 0; *at && (quoted || depth || !strchr(stops, *at)); at++) {
		quoted ^= *at == '"';
		if (nests && !quoted && *at == '<')
			depth++;
		else if (depth && !quoted && *at == '>')
			depth--;
	}
	return at;
}

bool probe_text_split(const char *text, struct probe_text *parts)
{
	static const char *const kinds[] = { "uprobe:", "uretprobe:", "usdt:", LATENCY_PREFIX };
	const char *at = NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
		if (g_str_has_prefix(text, kinds[i]))
			at = text + strlen(kinds[i]);
	if (!at)
		return false;

	at = find_stop(find_stop(at, ":", false), ",{}(/", true);
	parts->name_end = (size_t)(at - text);
	/* Up to the matching parenthesis, since str(arg0) has its own. */
	for (size_t depth = 0; *at && (depth || (*at == '(' && at == text + parts->name_end)); at++)
		depth += (size_t)((*at == '(') - (*at == ')'));
	parts->fields_end = (size_t)(at - text);
	return true;
}
