#include "collector/query/events.h"

#include "shared/perf/events.h"
#include "shared/perf/probe_text.h"

/* Only p may repeat among modifiers. That tells them from the names of most tracepoints. */
static bool is_modifiers(const char *text)
{
	for (const char *at = text; *at; at++) {
		if (!strchr(EVENT_MODIFIERS, *at) || (*at != 'p' && strchr(at + 1, *at)))
			return false;
	}
	return *text;
}

/* Moves what follows the last colon to modifiers, if it is modifiers. */
static void cut_modifiers(char *text, GString *modifiers)
{
	char *colon = strrchr(text, ':');

	if (colon && is_modifiers(colon + 1)) {
		g_string_append(modifiers, colon + 1);
		*colon = '\0';
	}
}

/* perf's default is H in some versions and GH in others. */
static void append_modifiers(GString *name, const char *given, const char *separator)
{
	bool all_modes = strchr(given, 'u') && strchr(given, 'k') && strchr(given, 'h');

	for (const char *letter = all_modes ? "IG" : "ukhIG"; *letter; letter++) {
		if (!strchr(given, *letter) || (*letter == 'G' && strchr(given, 'H')))
			continue;
		g_string_append_printf(name, "%s%c", separator, *letter);
		separator = "";
	}
}

static char *counting_terms(const char *text)
{
	static const char *const neutral[] = { "period",     "freq",      "call-graph",
					       "stack-size", "max-stack", NULL };
	g_auto(GStrv) terms = g_strsplit(text, ",", -1);
	GString *kept = g_string_new(NULL);

	for (char **term = terms; *term; term++) {
		g_autofree char *key = g_strndup(*term, strcspn(*term, "="));

		if (!g_strv_contains(neutral, key))
			g_string_append_printf(kept, "%s%s", kept->len ? "," : "", *term);
	}
	return g_string_free(kept, false);
}

/* perf writes NAME:MODIFIERS, PMU/TERMS/MODIFIERS, and on hybrid CPUs PMU/NAME:MODIFIERS/. */
static void append_canonical(GString *name, char *text)
{
	g_autoptr(GString) modifiers = g_string_new(NULL);
	g_autofree char *terms = NULL;
	char *open = strchr(text, '/');
	char *close = strrchr(text, '/');

	cut_modifiers(text, modifiers);
	if (open != close && (!close[1] || is_modifiers(close + 1))) {
		g_string_append(modifiers, close + 1);
		*open = *close = '\0';
		cut_modifiers(open + 1, modifiers);
		terms = counting_terms(open + 1);
	}

	/* A host with a PMU called cpu has no other core PMU, so the name adds nothing. */
	if (terms && *terms && g_str_equal(text, "cpu") && !strpbrk(terms, "=,")) {
		g_string_append(name, terms);
		append_modifiers(name, modifiers->str, ":");
	} else if (terms && *terms) {
		g_string_append_printf(name, "%s/%s/", text, terms);
		append_modifiers(name, modifiers->str, "");
	} else {
		g_string_append(name, text);
		append_modifiers(name, modifiers->str, ":");
	}
}

/* A probe has no modifiers, and neither its fields nor its speed change what it counts. */
static void append_probe(GString *name, char *text, struct probe_text parts)
{
	char *rest = text + parts.fields_end;
	g_string_append_len(name, text, (gssize)parts.name_end);
	if (*rest == '/' && g_str_has_suffix(rest + 1, "/")) {
		g_autofree char *given = g_strndup(rest + 1, strlen(rest) - 2);
		g_autofree char *terms = counting_terms(given);
		if (!*terms)
			return;
	}
	g_string_append(name, rest);
}

char *event_canonical_name(const char *name)
{
	const char *rank = strrchr(name, '#');

	if (!rank || rank[1 + strspn(rank + 1, G_CSET_DIGITS)])
		rank = name + strlen(name);

	g_autofree char *text = g_strndup(name, rank - name);
	GString *canonical = g_string_new(NULL);
	struct probe_text parts;
	if (probe_text_split(text, &parts))
		append_probe(canonical, text, parts);
	else
		append_canonical(canonical, text);
	return g_string_free(g_string_append(canonical, rank), false);
}

static void event_identity_clear(void *data)
{
	struct event_identity *identity = data;

	g_free(identity->unique_name);
	g_free(identity->key);
}

static GArray *list_identities(const GPtrArray *names)
{
	GArray *identities =
		g_array_sized_new(false, true, sizeof(struct event_identity), names->len);
	g_autoptr(GHashTable) ranks = g_hash_table_new(g_str_hash, g_str_equal);

	g_array_set_clear_func(g_array_set_size(identities, names->len), event_identity_clear);
	for (unsigned i = 0; i < names->len; i++) {
		struct event_identity *identity =
			&g_array_index(identities, struct event_identity, i);
		char *name = names->pdata[i];
		if (!name)
			continue;

		unsigned rank = GPOINTER_TO_UINT(g_hash_table_lookup(ranks, name)) + 1;
		g_hash_table_insert(ranks, name, GUINT_TO_POINTER(rank));
		identity->unique_name =
			rank > 1 ? g_strdup_printf("%s#%u", name, rank) : g_strdup(name);
		identity->key = event_canonical_name(identity->unique_name);
	}
	return identities;
}

static int precedence(const struct event_identity *identity, const char *asked)
{
	return g_strcmp0(identity->unique_name, asked) == 0
		       ? 2
		       : g_str_equal(identity->unique_name, identity->key);
}

static void mark_wall_time(GArray *identities)
{
	bool has_clock = false;

	for (unsigned i = 0; i < identities->len; i++) {
		struct event_identity *identity =
			&g_array_index(identities, struct event_identity, i);
		bool is_clock = event_quantity(identity->key) == QUANTITY_CPU_NS;

		identity->is_in_wall_time = (is_clock && !has_clock) ||
					    g_strcmp0(identity->key, OFFCPU_EVENT_NAME) == 0;
		has_clock |= is_clock;
	}
}

bool event_identity_is_in(const struct event_identity *identity, const char *key)
{
	return key && (g_strcmp0(identity->key, key) == 0 ||
		       (identity->is_in_wall_time && g_str_equal(key, WALL_TIME_EVENT_NAME)));
}

GArray *event_identities_of_names(const GPtrArray *names, const char *asked)
{
	GArray *identities = list_identities(names);
	g_autoptr(GHashTable) holders = g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < identities->len; i++) {
		struct event_identity *identity =
			&g_array_index(identities, struct event_identity, i);
		if (!identity->key)
			continue;

		const struct event_identity *holder = g_hash_table_lookup(holders, identity->key);
		if (!holder || precedence(identity, asked) > precedence(holder, asked))
			g_hash_table_replace(holders, identity->key, identity);
	}
	for (unsigned i = 0; i < identities->len; i++) {
		struct event_identity *identity =
			&g_array_index(identities, struct event_identity, i);
		if (!identity->key || g_hash_table_lookup(holders, identity->key) == identity)
			continue;

		/* The others go by their own names. No event has the rank 0. */
		bool taken = g_hash_table_contains(holders, identity->unique_name);
		g_free(identity->key);
		identity->key = g_strconcat(identity->unique_name, taken ? "#0" : "", NULL);
	}
	mark_wall_time(identities);
	return identities;
}

GArray *event_identities_of_json(json_t *events, const char *asked)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();
	size_t index;
	json_t *event;

	json_array_foreach(events, index, event) {
		const char *name = json_string_value(json_object_get(event, "name")) ?: "";
		bool internal = json_is_true(json_object_get(event, "internal"));

		g_ptr_array_add(names, internal ? NULL : (char *)name);
	}
	return event_identities_of_names(names, asked);
}

enum quantity event_quantity(const char *event)
{
	g_autofree char *name = event ? g_strndup(event, strcspn(event, ":/#")) : g_strdup("");

	if (g_str_equal(name, "cpu-clock") || g_str_equal(name, "task-clock"))
		return QUANTITY_CPU_NS;
	if (g_str_equal(name, "cycles") || g_str_equal(name, "cpu-cycles"))
		return QUANTITY_CYCLES;
	if (g_str_equal(name, WALL_TIME_EVENT_NAME))
		return QUANTITY_WALL_NS;
	if (event && g_str_has_prefix(event, LATENCY_PREFIX))
		return QUANTITY_LATENCY_NS;
	return g_str_equal(name, OFFCPU_EVENT_NAME) ? QUANTITY_WAITING_NS : QUANTITY_EVENTS;
}

bool events_include(json_t *events, const char *name)
{
	g_autoptr(GArray) identities = event_identities_of_json(events, name);
	g_autofree char *wanted = event_canonical_name(name);

	for (unsigned i = 0; i < identities->len; i++)
		if (event_identity_is_in(event_identity_at(identities, i), wanted))
			return true;
	return false;
}
