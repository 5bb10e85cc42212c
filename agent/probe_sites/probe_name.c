#include "agent/probe_sites/probe_name.h"

#include <string.h>

static const struct {
	const char *prefix, *form;
} kinds[] = {
	[PROBE_UPROBE] = { "uprobe:", "PATH:FUNCTION" },
	[PROBE_URETPROBE] = { "uretprobe:", "PATH:FUNCTION" },
	[PROBE_LATENCY] = { "latency:", "PATH:FUNCTION" },
	[PROBE_USDT] = { "usdt:", "PATH:PROVIDER:NAME" },
};

static int find_kind(const char *text)
{
	for (unsigned kind = 0; kind < G_N_ELEMENTS(kinds); kind++)
		if (g_str_has_prefix(text, kinds[kind].prefix))
			return (int)kind;
	return -1;
}

bool probe_name_has_kind(const char *text)
{
	return find_kind(text) >= 0;
}

/*
 * Takes the text up to a colon, or all of it if last. Leaves *at behind the colon, or NULL at the
 * end. Gives NULL for a part that is empty, missing or badly quoted.
 */
static char *take_part(const char **at, bool last)
{
	const char *start = g_steal_pointer(at);
	if (!start)
		return NULL;
	bool quoted = *start == '"';
	start += quoted;
	const char *end = strchrnul(start, quoted ? '"' : last ? '\0' : ':');
	if (end == start || (quoted && !*end))
		return NULL;
	const char *next = end + quoted;
	if (*next && (last || *next != ':'))
		return NULL;
	*at = *next ? next + 1 : NULL;
	return g_strndup(start, (size_t)(end - start));
}

struct error *probe_name_parse(const char *text, ProbeName **name)
{
	int kind = find_kind(text);
	if (kind < 0)
		return error_new(
			ERROR_USAGE,
			"%s is no probe: start with uprobe:, uretprobe:, latency: or usdt:", text);
	g_autoptr(ProbeName) made = g_new0(ProbeName, 1);
	made->kind = kind;
	made->text = g_strdup(text);
	const char *at = text + strlen(kinds[kind].prefix);
	made->path = take_part(&at, false);
	made->name = take_part(&at, kind != PROBE_USDT);
	if (at) {
		made->provider = made->name;
		made->name = take_part(&at, false);
	}
	if (!made->path || !made->name || at)
		return error_new(ERROR_USAGE, "%s does not have the form %s%s", text,
				 kinds[kind].prefix, kinds[kind].form);
	*name = g_steal_pointer(&made);
	return NULL;
}

ProbeName *probe_name_copy(const ProbeName *name)
{
	ProbeName *copy = g_new(ProbeName, 1);
	*copy = (ProbeName){
		.kind = name->kind,
		.text = g_strdup(name->text),
		.path = g_strdup(name->path),
		.provider = g_strdup(name->provider),
		.name = g_strdup(name->name),
		.ordered = name->ordered,
	};
	return copy;
}

void probe_name_free(ProbeName *name)
{
	if (!name)
		return;
	g_free(name->text);
	g_free(name->path);
	g_free(name->provider);
	g_free(name->name);
	g_free(name);
}
