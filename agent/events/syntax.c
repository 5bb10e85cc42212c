#include "agent/events/syntax.h"

#include <string.h>

#include "shared/perf/probe_text.h"

static void term_clear(void *data)
{
	struct event_term *term = data;
	g_free(term->key);
	g_free(term->value);
}

static void parsed_event_free(void *data)
{
	struct parsed_event *event = data;
	g_free(event->text);
	g_free(event->name);
	g_free(event->fields);
	g_clear_pointer(&event->terms, g_array_unref);
	g_free(event->modifiers);
	g_free(event);
}

static void parsed_group_free(void *data)
{
	struct parsed_group *group = data;
	g_ptr_array_unref(group->events);
	g_free(group->modifiers);
	g_free(group);
}

static char *trimmed_copy(const char *start, size_t length)
{
	return g_strstrip(g_strndup(start, length));
}

static char *unquoted_copy(const char *text)
{
	char *value = trimmed_copy(text, strlen(text));
	size_t length = strlen(value);
	if (length >= 2 && value[0] == '\'' && value[length - 1] == '\'') {
		memmove(value, value + 1, length - 2);
		value[length - 2] = '\0';
	}
	return value;
}

struct error *event_terms_parse(const char *text, GArray **terms)
{
	g_autoptr(GArray) parsed = g_array_new(false, false, sizeof(struct event_term));
	g_array_set_clear_func(parsed, term_clear);

	g_auto(GStrv) words = g_strsplit(text, ",", -1);
	for (char **word = words; *word; word++) {
		const char *equals = strchr(*word, '=');
		struct event_term term = {
			.key = trimmed_copy(*word, strcspn(*word, "=")),
			.value = equals ? unquoted_copy(equals + 1) : NULL,
		};
		g_array_append_val(parsed, term);
		if (!*term.key || (term.value && !*term.value))
			return error_new(ERROR_USAGE, "\"%s\" is no term: write KEY=VALUE", *word);
	}
	*terms = g_steal_pointer(&parsed);
	return NULL;
}

static bool is_modifiers(const char *text)
{
	return *text && !text[strspn(text, EVENT_MODIFIERS)];
}

/* What follows a closing slash or brace: nothing, or modifiers, with or without a colon. */
static struct error *parse_modifiers(const char *start, size_t length, char **modifiers)
{
	g_autofree char *text = trimmed_copy(start, length);
	const char *letters = text + (*text == ':');
	if (*text && !is_modifiers(letters))
		return error_new(ERROR_USAGE, "unknown modifier \"%s\": use letters of %s", text,
				 EVENT_MODIFIERS);
	*modifiers = g_strdup(letters);
	return NULL;
}

static struct error *split_with_terms(struct parsed_event *event, const char *open)
{
	event->name = trimmed_copy(event->text, open - event->text);
	const char *close = strchr(open + 1, '/');
	if (!close)
		return error_new(ERROR_USAGE, "the terms of \"%s\" lack their closing /",
				 event->text);
	g_autofree char *terms = trimmed_copy(open + 1, close - open - 1);
	TRY(event_terms_parse(terms, &event->terms));
	return parse_modifiers(close + 1, strlen(close + 1), &event->modifiers);
}

/* Colons also stand in the names of tracepoints and libpfm's events. */
static void split_plain(struct parsed_event *event)
{
	const char *colon = strrchr(event->text, ':');
	bool modified = colon && is_modifiers(colon + 1);
	event->name = trimmed_copy(event->text,
				   modified ? (size_t)(colon - event->text) : strlen(event->text));
	event->modifiers = g_strdup(modified ? colon + 1 : "");
}

/* Up to the next comma or brace that is not between slashes. */
static size_t event_length(const char *text)
{
	bool in_terms = false;
	size_t length = 0;
	for (; text[length] && (in_terms || !strchr(",{}", text[length])); length++)
		in_terms ^= text[length] == '/';
	return length;
}

/* Leaves *at behind the probe's fields. */
static struct error *take_probe(const char **at, struct probe_text parts,
				struct parsed_event *event)
{
	size_t listed = parts.fields_end - parts.name_end;
	if (listed && (listed == 1 || (*at)[parts.fields_end - 1] != ')'))
		return error_new(ERROR_USAGE, "a probe's fields lack their closing )");
	event->name = trimmed_copy(*at, parts.name_end);
	event->fields = listed ? trimmed_copy(*at + parts.name_end + 1, listed - 2) : g_strdup("");
	*at += parts.fields_end;
	return NULL;
}

static struct error *split_probe(struct parsed_event *event, const char *rest)
{
	size_t length = strlen(rest);
	event->modifiers = g_strdup("");
	if (!g_utf8_validate(event->text, -1, NULL))
		return error_new(ERROR_USAGE, "a probe's name is not UTF-8");
	if (length == 0)
		return NULL;
	if (length < 2 || rest[0] != '/' || strchr(rest + 1, '/') != rest + length - 1)
		return error_new(ERROR_USAGE,
				 "only (FIELDS) and then /TERMS/ can follow %s, and not \"%s\"; a "
				 "path or function with odd characters needs double quotes",
				 event->name, rest);
	g_autofree char *terms = trimmed_copy(rest + 1, length - 2);
	return event_terms_parse(terms, &event->terms);
}

static struct error *split_other(struct parsed_event *event)
{
	const char *slash = strchr(event->text, '/');
	if (slash)
		TRY(split_with_terms(event, slash));
	else
		split_plain(event);
	return *event->name ? NULL : error_new(ERROR_USAGE, "an event's name is missing");
}

static struct error *parse_event(const char **at, struct parsed_group *group)
{
	struct parsed_event *event = g_new0(struct parsed_event, 1);
	g_ptr_array_add(group->events, event);
	while (g_ascii_isspace(**at))
		++*at;
	struct probe_text parts;
	bool is_probe = probe_text_split(*at, &parts);
	if (is_probe)
		TRY(take_probe(at, parts, event));
	size_t length = event_length(*at);
	g_autofree char *rest = trimmed_copy(*at, length);
	event->text = g_strconcat(event->name ?: "", rest, NULL);
	*at += length;

	if (**at == '{')
		return error_new(ERROR_USAGE, "a { can only start a group, and groups do not nest");
	if (strlen(event->text) >= EVENT_NAME_MAX)
		return error_new(ERROR_USAGE, "an event is longer than %d bytes",
				 EVENT_NAME_MAX - 1);

	if (is_probe && group->braced)
		return error_new(ERROR_USAGE,
				 "a probe cannot be in a group: put it outside the braces");
	return is_probe ? split_probe(event, rest) : split_other(event);
}

static struct error *parse_braces(const char **at, struct parsed_group *group)
{
	do {
		++*at;
		TRY(parse_event(at, group));
	} while (**at == ',');
	if (**at != '}')
		return error_new(ERROR_USAGE, "the group lacks its closing }");

	const char *modifiers = *at + 1;
	size_t length = strcspn(modifiers, ",");
	*at = modifiers + length;
	return parse_modifiers(modifiers, length, &group->modifiers);
}

static struct error *parse_group(const char **at, GPtrArray *groups)
{
	struct parsed_group *group = g_new0(struct parsed_group, 1);
	group->events = g_ptr_array_new_with_free_func(parsed_event_free);
	g_ptr_array_add(groups, group);

	while (g_ascii_isspace(**at))
		++*at;
	group->braced = **at == '{';
	if (group->braced)
		return parse_braces(at, group);

	group->modifiers = g_strdup("");
	TRY(parse_event(at, group));
	if (**at == '}')
		return error_new(ERROR_USAGE,
				 "a } closes no group; quote the braces for the shell");
	return NULL;
}

struct error *event_syntax_parse(const char *text, GPtrArray **groups)
{
	g_autoptr(GPtrArray) parsed = g_ptr_array_new_with_free_func(parsed_group_free);
	const char *at = text;
	do {
		TRY(error_wrap(parse_group(&at, parsed), "in the events \"%s\"", text));
	} while (*at++ == ',');
	*groups = g_steal_pointer(&parsed);
	return NULL;
}
