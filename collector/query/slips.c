#include "collector/query/slips.h"

#include "collector/query/container.h"
#include "collector/query/plan.h"
#include "shared/options.h"
#include "shared/units.h"

enum {
	/* The nearest name is sought among so many, which bounds the work in a large fleet. */
	CANDIDATES_MAX = 1000,
	COMM_BYTES_MAX = 15,
};

/* A matcher on the host or on a label. */
struct suspect {
	const struct matcher *matcher;
	bool name_seen;
	bool value_seen; /* a host has the matcher's value, or one that its pattern matches */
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
	candidates_add(slips->names, STREAM_ID_KEY);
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
		if (!value || suspect->value_seen)
			continue;
		suspect->value_seen = matcher_takes(slips->selection, suspect->matcher, value) !=
				      suspect->matcher->negated;
		candidates_add(suspect->values, value);
	}
	if (!names_wanted)
		return;
	json_object_foreach(labels, name, label)
		candidates_add(slips->names, name);
}

bool key_is_of_frames(const char *name)
{
	static const char *const keys[] = { "dso", "symbol", "srcfile", "srcline", NULL };

	return g_strv_contains(keys, name);
}

static char *matcher_text(const struct matcher *matcher)
{
	static const char *const operators[2][2] = { { "=", "=~" }, { "!=", "!~" } };

	return g_strdup_printf("%s%s\"%s\"", matcher->name,
			       operators[matcher->negated][matcher->pattern != NULL],
			       matcher->value);
}

static char *describe_name(const Slips *slips, const struct matcher *matcher, bool takes_absent)
{
	const char *nearest = candidates_nearest(slips->names, matcher->name);
	g_autofree char *text = matcher_text(matcher);
	g_autofree char *effect =
		takes_absent ? g_strdup_printf(", so %s leaves nothing out", text) : g_strdup("");
	g_autofree char *advice = nearest ? g_strdup_printf("did you mean '%s'?", nearest) : NULL;

	if (key_is_of_frames(matcher->name))
		return g_strdup_printf("match does not know '%s', and takes it as empty%s: "
				       "focus selects samples by their frames' names",
				       matcher->name, effect);
	return g_strdup_printf("no host has the label '%s' in this time%s: %s", matcher->name,
			       effect, advice ?: "hosts lists their labels");
}

/* A pattern that passes its limits here costs only the advice. */
static bool matches_part_of_a_value(const struct suspect *suspect)
{
	g_autofree void **values = g_hash_table_get_keys_as_array(suspect->values, NULL);
	g_autoptr(Pattern) pattern = NULL;
	g_autoptr(Error) err = pattern_compile(suspect->matcher->value, PATTERN_ANYWHERE, &pattern);
	bool matches = false;

	for (void **value = values; !err && !matches && *value; value++)
		err = pattern_match(pattern, *value, &matches);
	return matches;
}

/* What the user probably meant by a value that no host has, or NULL. */
static char *advise_on_value(const struct suspect *suspect)
{
	const struct matcher *matcher = suspect->matcher;
	const char *nearest = candidates_nearest(suspect->values, matcher->value);

	if (matcher->pattern && matches_part_of_a_value(suspect))
		return g_strdup("a regular expression must match the whole value, "
				"and .* stands for any characters");
	if (!matcher->pattern && strpbrk(matcher->value, "*|"))
		return g_strdup_printf("a regular expression takes %s",
				       matcher->negated ? "!~" : "=~");
	return nearest ? g_strdup_printf("did you mean '%s'?", nearest) : NULL;
}

static char *describe_no_effect(const struct matcher *matcher, const char *advice)
{
	g_autofree char *text = matcher_text(matcher);

	return g_strdup_printf("%s leaves nothing out: %s", text, advice);
}

/* NULL where a selector may well mean it: env!="staging" while no host is in staging. */
static char *describe_value(const struct suspect *suspect)
{
	const struct matcher *matcher = suspect->matcher;
	g_autofree char *advice = advise_on_value(suspect);

	if (matcher->negated)
		return advice ? describe_no_effect(matcher, advice) : NULL;

	g_autofree char *text = matcher_text(matcher);
	return g_strdup_printf("no host has %s in this time: %s", text,
			       advice ?: "hosts lists their names and labels");
}

/* Why no sample can have this value, or NULL if one can. */
static const char *rule_out_value(enum sample_key key, const char *value)
{
	switch (key) {
	case SAMPLE_KEY_COMM:
		/* U+FFFD is longer than the byte that it stands for. */
		return strlen(value) > COMM_BYTES_MAX && !strstr(value, "\uFFFD")
			       ? "the kernel cuts a command's name at 15 bytes"
			       : NULL;
	case SAMPLE_KEY_PID:
	case SAMPLE_KEY_TID:
	case SAMPLE_KEY_CPU:
		return g_ascii_string_to_signed(value, 10, INT32_MIN, INT32_MAX, NULL, NULL)
			       ? NULL
			       : "the value must be one number";
	case SAMPLE_KEY_CGROUP:
		return *value == '/' ? NULL : "a cgroup is a path that starts with /";
	case SAMPLE_KEY_CONTAINER:
		return is_container_id(value) ? NULL : "a container is its id of 64 hex digits";
	case SAMPLE_KEY_UNIT:
		return is_unit(value) ? NULL
				      : "a unit has its kind in its name, as in nginx.service";
	case SAMPLE_KEY_POD:
		return is_pod_uid(value) ? NULL : "a pod is its uid";
	default:
		return NULL;
	}
}

/* With =, such a value leaves no samples, which has a warning of its own. */
static void describe_sample_keys(const struct selection *selection, GPtrArray *warnings)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];
		const char *reason = matcher->negated && !matcher->pattern && *matcher->value
					     ? rule_out_value(matcher->key, matcher->value)
					     : NULL;

		if (reason)
			g_ptr_array_add(warnings, describe_no_effect(matcher, reason));
	}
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
		const struct matcher *matcher = suspect->matcher;
		bool takes_absent = matcher_takes(slips->selection, matcher, NULL);
		bool is_about_absence = takes_absent != matcher->negated; /* as ="" and !="" are */
		char *warning = NULL;

		if (!suspect->name_seen)
			warning = describe_name(slips, matcher, takes_absent);
		else if (!suspect->value_seen && !is_about_absence)
			warning = describe_value(suspect);
		empties |= warning && !takes_absent;
		if (warning)
			g_ptr_array_add(warnings, warning);
	}
	describe_sample_keys(slips->selection, warnings);
	return empties;
}
