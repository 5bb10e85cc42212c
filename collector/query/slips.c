#include "collector/query/slips.h"

#include "shared/options.h"
#include "shared/units.h"

enum {
	/* The nearest name is sought among so many, which bounds the work in a large fleet. */
	CANDIDATES_MAX = 1000
};

/* A matcher on the host or on a label. */
struct suspect {
	const struct matcher *matcher;
	bool name_seen, value_seen;
	GHashTable *values;
};

struct slips {
	const struct selection *selection;
	GArray *suspects;
	GHashTable *names;
	bool any_stream;
};

static GHashTable *candidates_new(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

static void candidates_add(GHashTable *candidates, const char *text)
{
	if (g_hash_table_size(candidates) < CANDIDATES_MAX &&
	    !g_hash_table_contains(candidates, text))
		g_hash_table_add(candidates, g_strdup(text));
}

static const char *candidates_nearest(GHashTable *candidates, const char *word)
{
	g_autofree void **all = g_hash_table_get_keys_as_array(candidates, NULL);

	return nearest_name(word, (const char *const *)all);
}

static void suspect_clear(void *suspect)
{
	g_hash_table_unref(((struct suspect *)suspect)->values);
}

Slips *slips_new(const struct selection *selection)
{
	Slips *slips = g_new0(Slips, 1);

	slips->selection = selection;
	slips->suspects = g_array_new(false, false, sizeof(struct suspect));
	g_array_set_clear_func(slips->suspects, suspect_clear);
	slips->names = candidates_new();
	candidates_add(slips->names, "host");
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++)
		candidates_add(slips->names, sample_key_name(key));
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];

		if (matcher->key == SAMPLE_KEY_COUNT)
			g_array_append_vals(
				slips->suspects,
				&(struct suspect){ .matcher = matcher, .values = candidates_new() },
				1);
	}
	return slips;
}

void slips_free(Slips *slips)
{
	if (!slips)
		return;
	g_array_unref(slips->suspects);
	g_hash_table_unref(slips->names);
	g_free(slips);
}

void slips_see_stream(Slips *slips, const char *host, json_t *labels)
{
	bool names_wanted = false;
	const char *name;
	json_t *label;

	slips->any_stream = true;
	for (unsigned i = 0; i < slips->suspects->len; i++) {
		struct suspect *suspect = &g_array_index(slips->suspects, struct suspect, i);
		const char *value = stream_label(host, labels, suspect->matcher->name);

		suspect->name_seen |= value != NULL;
		names_wanted |= !suspect->name_seen;
		if (!value || suspect->value_seen || !matcher_wants_one_value(suspect->matcher))
			continue;
		suspect->value_seen = g_str_equal(value, suspect->matcher->value);
		candidates_add(suspect->values, value);
	}
	if (!names_wanted)
		return;
	json_object_foreach(labels, name, label)
		candidates_add(slips->names, name);
}

/* NULL where a selector may well mean it: canary!="yes" while there is no canary. */
static char *describe_name(const Slips *slips, const char *name, bool takes_absent)
{
	static const char *const of_frames[] = { "dso", "symbol", "srcfile", "srcline", NULL };
	const char *nearest = candidates_nearest(slips->names, name);

	if (g_strv_contains(of_frames, name))
		return g_strdup_printf("match does not know '%s', and takes it as empty: "
				       "focus selects samples by their frames' names",
				       name);
	if (nearest)
		return g_strdup_printf("no host has the label '%s' in this time: "
				       "did you mean '%s'?",
				       name, nearest);
	if (takes_absent)
		return NULL;
	return g_strdup_printf("no host has the label '%s' in this time: hosts lists their labels",
			       name);
}

static char *describe_value(const struct suspect *suspect)
{
	const struct matcher *matcher = suspect->matcher;
	const char *nearest = candidates_nearest(suspect->values, matcher->value);
	g_autofree char *advice = NULL;

	if (strpbrk(matcher->value, "*|"))
		advice = g_strdup("a regular expression takes =~");
	else if (nearest)
		advice = g_strdup_printf("did you mean '%s'?", nearest);
	return g_strdup_printf("no host has %s=\"%s\" in this time: %s", matcher->name,
			       matcher->value, advice ?: "hosts lists their names and labels");
}

/* Gives the bounds as they were understood: 20260131 is a time in 1970. */
static char *describe_time(const struct selection *selection)
{
	g_autofree char *from = format_time(selection->from_ns);
	g_autofree char *to = format_time(selection->to_ns);

	if (selection->from_ns == INT64_MIN)
		return g_strdup_printf("no host has data before %s", to);
	if (selection->to_ns == INT64_MAX)
		return g_strdup_printf("no host has data since %s", from);
	return g_strdup_printf("no host has data from %s to %s", from, to);
}

bool slips_describe(const Slips *slips, GPtrArray *warnings)
{
	bool empties = false;

	if (!slips->any_stream &&
	    (slips->selection->from_ns != INT64_MIN || slips->selection->to_ns != INT64_MAX)) {
		g_ptr_array_add(warnings, describe_time(slips->selection));
		return true;
	}
	for (unsigned i = 0; slips->any_stream && i < slips->suspects->len; i++) {
		const struct suspect *suspect = &g_array_index(slips->suspects, struct suspect, i);
		char *warning = NULL;

		if (!suspect->name_seen) {
			bool takes_absent = matcher_takes(slips->selection, suspect->matcher, NULL);

			warning = describe_name(slips, suspect->matcher->name, takes_absent);
			empties |= !takes_absent;
		} else if (matcher_wants_one_value(suspect->matcher) && !suspect->value_seen) {
			warning = describe_value(suspect);
			empties = true;
		}
		if (warning)
			g_ptr_array_add(warnings, warning);
	}
	return empties;
}
