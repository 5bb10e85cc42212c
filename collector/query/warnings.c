#include "collector/query/warnings.h"

#include <inttypes.h>

#include "collector/query/events.h"
#include "shared/options.h"
#include "shared/units.h"

enum {
	/* The nearest name is sought among so many, which bounds the work in a large fleet. */
	CANDIDATES_MAX = 1000,
	EVENTS_SHOWN = 8,
	MUCH_UNSAMPLED_PERCENT = 2,
	MUCH_UNSAMPLED_PERIODS = 4,
	ASSUMED_FREQUENCY = 99,
};

/* What the streams so far have shown about a matcher of a label or of a key of streams. */
struct matcher_state {
	const struct matcher *matcher;
	bool name_seen;
	bool value_seen;    /* a host has the matcher's value, or one that its pattern matches */
	GHashTable *values; /* candidates for a mistyped value */
	bool is_of_samples; /* of a stream that has no label in the place of this key from pods */
};

struct warning_checker {
	const struct selection *selection;
	GArray *matchers;  /* struct matcher_state */
	GHashTable *names; /* candidates for a mistyped name */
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

/* The languages are known beforehand, but language may also be a label. */
static struct matcher_state matcher_state_new(const struct matcher *matcher)
{
	struct matcher_state state = { matcher, matcher->key == SAMPLE_KEY_LANGUAGE,
				       matcher->languages != 0, candidates_new() };

	for (enum language language = 0; state.name_seen && language < LANGUAGE_COUNT; language++)
		candidates_add(state.values, language_name(language));
	return state;
}

static void matcher_state_clear(void *state)
{
	g_hash_table_unref(((struct matcher_state *)state)->values);
}

WarningChecker *warning_checker_new(const struct selection *selection)
{
	WarningChecker *checker = g_new0(WarningChecker, 1);

	checker->selection = selection;
	checker->matchers = g_array_new(false, false, sizeof(struct matcher_state));
	g_array_set_clear_func(checker->matchers, matcher_state_clear);
	checker->names = candidates_new();
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (selector_knows_key(key))
			candidates_add(checker->names, sample_keys[key].name);
	}
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];

		if (matcher->of_field || matcher->of_scope ||
		    (matcher->key != SAMPLE_KEY_NONE && matcher->key != SAMPLE_KEY_LANGUAGE &&
		     !matcher->of_pods))
			continue;

		struct matcher_state state = matcher_state_new(matcher);
		g_array_append_val(checker->matchers, state);
	}
	return checker;
}

void warning_checker_free(WarningChecker *checker)
{
	if (!checker)
		return;
	g_array_unref(checker->matchers);
	g_hash_table_unref(checker->names);
	g_free(checker);
}

void warning_checker_add_stream(WarningChecker *checker, const struct stream_fields *stream)
{
	bool names_wanted = false;
	const char *name;
	json_t *label;

	if (!selection_sees_stream(checker->selection, stream))
		return;
	checker->any_stream = true;
	for (unsigned i = 0; i < checker->matchers->len; i++) {
		struct matcher_state *state =
			&g_array_index(checker->matchers, struct matcher_state, i);
		const char *value = key_value_of_stream(stream, state->matcher->name);

		state->name_seen |= value != NULL;
		state->is_of_samples |= !value && state->matcher->of_pods;
		names_wanted |= !state->name_seen && !state->is_of_samples;
		if (!value || state->value_seen)
			continue;
		state->value_seen = matcher_takes(checker->selection, state->matcher, value) !=
				    state->matcher->negated;
		candidates_add(state->values, value);
	}
	if (!names_wanted)
		return;
	json_object_foreach(stream->labels, name, label)
		candidates_add(checker->names, name);
}

static char *matcher_text(const struct matcher *matcher)
{
	static const char *const operators[2][2] = { { "=", "=~" }, { "!=", "!~" } };

	return g_strdup_printf("%s%s\"%s\"", matcher->name,
			       operators[matcher->negated][matcher->pattern != NULL],
			       matcher->value);
}

static char *describe_name(const WarningChecker *checker, const struct matcher *matcher,
			   bool takes_absent)
{
	const char *nearest = candidates_nearest(checker->names, matcher->name);
	g_autofree char *text = matcher_text(matcher);
	g_autofree char *effect =
		takes_absent ? g_strdup_printf(", so %s leaves nothing out", text) : g_strdup("");
	g_autofree char *advice = nearest ? g_strdup_printf("did you mean '%s'?", nearest) : NULL;

	if (sample_key_find(matcher->name, KEY_OF_FRAME) != SAMPLE_KEY_NONE)
		return g_strdup_printf("match does not know '%s', and takes it as empty%s: "
				       "focus selects samples by their frames' names",
				       matcher->name, effect);
	return g_strdup_printf("no host has the label '%s' in this time%s: %s", matcher->name,
			       effect, advice ?: "hosts lists their labels");
}

/* If the pattern exceeds its limits here, the query still succeeds, without this advice. */
static bool matches_part_of_a_value(const struct matcher_state *state)
{
	g_autofree void **values = g_hash_table_get_keys_as_array(state->values, NULL);
	g_autoptr(Pattern) pattern = NULL;
	g_autoptr(Error) err = pattern_compile(state->matcher->value, PATTERN_ANYWHERE, &pattern);
	bool matches = false;

	for (void **value = values; !err && !matches && *value; value++)
		err = pattern_match(pattern, *value, &matches);
	return matches;
}

/* What the user probably meant by a value that no host has, or NULL. */
static char *advise_on_value(const struct matcher_state *state)
{
	const struct matcher *matcher = state->matcher;
	const char *nearest = candidates_nearest(state->values, matcher->value);

	if (matcher->pattern && matches_part_of_a_value(state))
		return g_strdup("a regular expression must match the whole value, "
				"and .* stands for any characters");
	if (!matcher->pattern && strpbrk(matcher->value, "*|"))
		return g_strdup_printf("a regular expression takes %s",
				       matcher->negated ? "!~" : "=~");
	if (!nearest && matcher->key == SAMPLE_KEY_LANGUAGE && !matcher->negated)
		return g_strdup("labels/language/values lists the languages");
	return nearest ? g_strdup_printf("did you mean '%s'?", nearest) : NULL;
}

static char *describe_no_effect(const struct matcher *matcher, const char *advice)
{
	g_autofree char *text = matcher_text(matcher);

	return g_strdup_printf("%s leaves nothing out: %s", text, advice);
}

/* NULL if the matcher is plausible, such as env!="staging" while no host is in staging. */
static char *describe_value(const struct matcher_state *state)
{
	const struct matcher *matcher = state->matcher;
	g_autofree char *advice = advise_on_value(state);

	if (matcher->negated)
		return advice ? describe_no_effect(matcher, advice) : NULL;

	g_autofree char *text = matcher_text(matcher);
	return g_strdup_printf("no host has %s in this time: %s", text,
			       advice ?: "hosts lists their names and labels");
}

/* Warns only of !=. With =, an impossible value selects no samples, which has its own warning. */
static void warn_of_impossible_values(const struct selection *selection, GPtrArray *warnings)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];
		const char *reason =
			matcher->key != SAMPLE_KEY_NONE && !matcher->of_pods &&
					!matcher->of_scope && matcher->negated &&
					!matcher->pattern && *matcher->value
				? key_value_why_impossible(matcher->key, matcher->value)
				: NULL;

		if (reason)
			g_ptr_array_add(warnings, describe_no_effect(matcher, reason));
	}
}

/* Shows how the bounds were parsed, since 20260131 is a Unix time in 1970. */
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

/* Returns whether one of the warnings explains why no stream is selected. */
static bool warn_of_selection(const WarningChecker *checker, GPtrArray *warnings)
{
	bool empties = false;

	if (!checker->any_stream &&
	    (checker->selection->from_ns != INT64_MIN || checker->selection->to_ns != INT64_MAX)) {
		g_ptr_array_add(warnings, describe_time(checker->selection));
		return true;
	}
	for (unsigned i = 0; checker->any_stream && i < checker->matchers->len; i++) {
		const struct matcher_state *state =
			&g_array_index(checker->matchers, struct matcher_state, i);
		const struct matcher *matcher = state->matcher;
		bool takes_absent = matcher_takes(checker->selection, matcher, NULL);
		bool is_about_absence = takes_absent != matcher->negated; /* as ="" and !="" are */
		char *warning = NULL;

		if (state->is_of_samples)
			continue;
		if (!state->name_seen)
			warning = describe_name(checker, matcher, takes_absent);
		else if (!state->value_seen && !is_about_absence)
			warning = describe_value(state);
		empties |= warning && !takes_absent;
		if (warning)
			g_ptr_array_add(warnings, warning);
	}
	warn_of_impossible_values(checker->selection, warnings);
	return empties;
}

GPtrArray *warnings_of_selection(const WarningChecker *checker)
{
	GPtrArray *warnings = g_ptr_array_new_with_free_func(g_free);

	warn_of_selection(checker, warnings);
	return warnings;
}

static char *describe_absent_event(const struct query_plan *plan)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < plan->events->len; i++) {
		if (!plan_event_at(plan, i)->internal)
			g_ptr_array_add(names, plan_event_at(plan, i)->unique_name);
	}
	g_ptr_array_add(names, NULL);

	const char *const *all = (const char *const *)names->pdata;
	const char *nearest = nearest_name(plan->selection->event, all);
	g_string_printf(text, "the selection has no event '%s'", plan->selection->event);
	if (nearest)
		g_string_append_printf(text, ": did you mean '%s'?", nearest);
	for (unsigned i = 0; !nearest && i <= EVENTS_SHOWN && all[i]; i++)
		g_string_append_printf(text, "%s %s", i ? "," : ": it has",
				       i < EVENTS_SHOWN ? all[i] : "and more, which stats lists");
	return g_string_free(text, false);
}

static bool has_host(const struct query_plan *plan, const char *pattern)
{
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, i);

		if (glob_matches(pattern, stream->host))
			return true;
	}
	return false;
}

/* A mistyped name would otherwise pass for an idle host, or go unseen among the others. */
static void warn_of_absent_hosts(const struct query_plan *plan, GPtrArray *warnings)
{
	for (unsigned i = 0; i < plan->selection->hosts->len; i++) {
		const char *pattern = g_ptr_array_index(plan->selection->hosts, i);

		if (!has_host(plan, pattern))
			g_ptr_array_add(
				warnings,
				g_strdup_printf("the selection has no host '%s': check the time "
						"and filters, and give each name by itself, "
						"exactly as hosts lists it",
						pattern));
	}
}

/* "cycles" of "cycles:ppp" and of a hybrid CPU's "cpu_core/cycles/P". The caller frees it. */
static char *event_stem(const char *name)
{
	const char *slash = strchr(name, '/');
	bool of_core = slash && (g_str_has_prefix(name, "cpu/") || g_str_has_prefix(name, "cpu_"));
	char *stem = of_core ? g_strndup(slash + 1, strcspn(slash + 1, "/")) : g_strdup(name);
	char *colon = strrchr(stem, ':');

	if (colon && !colon[1 + strspn(colon + 1, "ukhpPGHIDeSWb")])
		*colon = '\0';
	return stem;
}

static bool stream_has_event(const struct plan_stream *stream, int event)
{
	for (uint32_t i = 0; i < stream->event_count; i++) {
		if ((int)stream->events[i] == event)
			return true;
	}
	return false;
}

/* The first of the stream's events with this stem, or with any if it is NULL. */
static const char *find_event(const struct query_plan *plan, const struct plan_stream *stream,
			      const char *stem)
{
	for (uint32_t i = 0; i < stream->event_count; i++) {
		const struct plan_event *event = plan_event_at(plan, stream->events[i]);
		g_autofree char *own = event_stem(event->name);

		if (!event->internal && (!stem || g_str_equal(own, stem)))
			return event->unique_name;
	}
	return NULL;
}

/*
 * What the host whose streams start at *next has in place of the event, or NULL. That is the event
 * with other modifiers, or anything at all if the host lacks an event that nobody asked for.
 */
static const char *find_substitute(const struct query_plan *plan, int event, unsigned *next)
{
	struct plan_stream *const *streams = (struct plan_stream *const *)plan->streams->pdata;
	const struct plan_event *chosen = plan_event_at(plan, event);
	g_autofree char *stem = event_stem(chosen->name);
	const char *host = streams[*next]->host;
	const char *similar = NULL;
	const char *any = NULL;
	bool has_event = false;

	for (; *next < plan->streams->len && g_str_equal(streams[*next]->host, host); ++*next) {
		if (stream_has_event(streams[*next], event)) {
			has_event = true;
			continue;
		}
		similar = similar ?: find_event(plan, streams[*next], stem);
		any = any ?: find_event(plan, streams[*next], NULL);
	}
	return similar || has_event || plan->selection->event ? similar : any;
}

/* perf's default is cycles where there is a PMU, and an unprivileged user's has :u. */
static void warn_of_other_events(const struct query_plan *plan, int event, GPtrArray *warnings)
{
	const char *first_host = NULL;
	const char *first_event = NULL;
	unsigned hosts = 0;

	for (unsigned next = 0; next < plan->streams->len;) {
		const struct plan_stream *stream = g_ptr_array_index(plan->streams, next);
		const char *other = find_substitute(plan, event, &next);

		if (other && hosts++ == 0) {
			first_host = stream->host;
			first_event = other;
		}
	}
	if (hosts)
		g_ptr_array_add(
			warnings,
			g_strdup_printf("this is '%s' alone, which leaves out recordings of "
					"%u host%s: '%s' has '%s', and different events are "
					"never summed",
					plan_event_at(plan, event)->unique_name, hosts,
					hosts == 1 ? "" : "s", first_host, first_event));
}

/* Without this, such a host would look as if nothing on it had waited. */
static bool warn_of_hosts_without_waits(const struct query_plan *plan, GPtrArray *warnings)
{
	struct plan_stream *const *streams = (struct plan_stream *const *)plan->streams->pdata;
	const char *first_host = NULL;
	unsigned hosts = 0;

	for (unsigned next = 0; next < plan->streams->len;) {
		const char *host = streams[next]->host;
		bool has_data = false;
		bool has_waits = false;

		for (; next < plan->streams->len && streams[next]->host == host; next++) {
			has_data |= streams[next]->event_count > 0;
			has_waits |= streams[next]->event_count && streams[next]->waits_event >= 0;
		}
		if (has_data && !has_waits && hosts++ == 0)
			first_host = host;
	}

	g_autofree char *others =
		hosts > 1 ? g_strdup_printf(" and %u more hosts do", hosts - 1) : g_strdup(" does");
	if (hosts)
		g_ptr_array_add(
			warnings,
			g_strdup_printf("'%s'%s not record waits: give the agent --trace-offcpu",
					first_host, others));
	return hosts > 0;
}

static int compare_starts(const void *first, const void *second)
{
	const struct plan_stream *a = *(struct plan_stream *const *)first;
	const struct plan_stream *b = *(struct plan_stream *const *)second;

	return strcmp(a->host, b->host)
		       ?: (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

/* An import that has the event at the same time as an agent's stream of its host, or NULL. */
static const struct plan_stream *find_import_beside_agent(const struct query_plan *plan, int event)
{
	g_autoptr(GPtrArray) streams = g_ptr_array_new();
	const struct plan_stream *last_to_end[2] = { NULL }; /* an agent's, and an import */

	for (unsigned i = 0; i < plan->streams->len; i++) {
		struct plan_stream *stream = plan->streams->pdata[i];

		if (!stream->is_series && stream->start_ns < stream->end_ns &&
		    stream_has_event(stream, event))
			g_ptr_array_add(streams, stream);
	}
	g_ptr_array_sort(streams, compare_starts);
	for (unsigned i = 0; i < streams->len; i++) {
		const struct plan_stream *stream = streams->pdata[i];
		bool imported = !*stream->boot_id;
		const struct plan_stream *own = last_to_end[imported];
		const struct plan_stream *other = last_to_end[!imported];

		if (other && other->end_ns > stream->start_ns &&
		    g_str_equal(other->host, stream->host))
			return imported ? stream : other;
		if (!own || own->end_ns < stream->end_ns || !g_str_equal(own->host, stream->host))
			last_to_end[imported] = stream;
	}
	return NULL;
}

/* Such overlaps cannot be resolved: an import has no boot id, no target and no exact times. */
static void warn_of_import_beside_agent(const struct query_plan *plan, int event,
					GPtrArray *warnings)
{
	const struct plan_stream *import = find_import_beside_agent(plan, event);

	if (import)
		g_ptr_array_add(
			warnings,
			g_strdup_printf(
				"an import and an agent have recorded '%s' at the same time, "
				"and tasks that both have count twice: stream_id"
				"!=\"%s\" in match leaves the import out",
				import->host, import->name));
}

static char *describe_filter(const struct plan_stream *stream, const char *filter)
{
	return filter ? g_strdup_printf("'%s' with --filter '%.100s'", stream->host, filter)
		      : g_strdup_printf("'%s' without one", stream->host);
}

static void warn_of_different_filters(const struct query_plan *plan, int event, GPtrArray *warnings)
{
	const struct plan_stream *first = NULL;
	const char *first_filter = NULL;

	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];
		uint32_t index = 0;

		while (index < stream->event_count && (int)stream->events[index] != event)
			index++;
		if (index == stream->event_count)
			continue;

		const char *filter = plan_stream_filter(stream, index);
		first_filter = first ? first_filter : filter;
		first = first ?: stream;
		if (g_strcmp0(filter, first_filter) == 0)
			continue;

		g_autofree char *one = describe_filter(first, first_filter);
		g_autofree char *other = describe_filter(stream, filter);
		g_ptr_array_add(
			warnings,
			g_strdup_printf("this sums recordings of '%s' with different filters, "
					"such as %s and %s, and a hit that passes two filters "
					"counts twice: stream_id in by or match tells them apart",
					plan_event_at(plan, event)->unique_name, one, other));
		return;
	}
}

/* event is the answer's: an index into the plan's, ALL_EVENTS or NO_EVENT. */
static void warn_of_plan(const struct query_plan *plan, int event, GPtrArray *warnings)
{
	/* If no stream is selected at all, more warnings would only repeat that. */
	if (warn_of_selection(plan->checker, warnings))
		return;

	bool lacks_waits = event_has_waits(plan->selection->event) &&
			   warn_of_hosts_without_waits(plan, warnings);
	if (event == NO_EVENT && plan->selection->event && !lacks_waits)
		g_ptr_array_add(warnings, describe_absent_event(plan));
	if (event >= 0) {
		warn_of_other_events(plan, event, warnings);
		warn_of_import_beside_agent(plan, event, warnings);
		warn_of_different_filters(plan, event, warnings);
	}
	warn_of_absent_hosts(plan, warnings);
}

static void warn_of_hidden_loss(GPtrArray *warnings)
{
	g_ptr_array_add(
		warnings,
		g_strdup(
			"hosts of this selection have lost samples, and some may be of your "
			"tasks: loss is counted for whole hosts, so it takes a token for those to see how many"));
}

GPtrArray *warnings_of_plan(const struct query_plan *plan)
{
	GPtrArray *warnings = g_ptr_array_new_with_free_func(g_free);

	warn_of_plan(plan, plan->selected_event, warnings);
	if (plan->hides_dropped)
		warn_of_hidden_loss(warnings);
	expiry_warn(plan->expiry, warnings);
	return warnings;
}

/* Only a clock's periods are CPU time. For other events, the speed gives an estimate of it. */
static bool much_is_unsampled(const struct scanned_event *scanned)
{
	const struct plan_event *event = scanned->event;
	enum quantity quantity = event_quantity(event->name);
	bool is_clock = quantity == QUANTITY_CPU_NS || quantity == QUANTITY_WALL_NS;
	double frequency = event->by_frequency ? (double)MAX(event->speed, 1) : ASSUMED_FREQUENCY;
	double period_ns =
		is_clock && !event->by_frequency ? (double)event->speed : NS_PER_SECOND / frequency;
	double sampled_ns = is_clock              ? (double)scanned->period
			    : event->by_frequency ? (double)scanned->samples * period_ns
						  : 0;
	double unsampled_ns = (double)scanned->unsampled_ns;

	return unsampled_ns > MUCH_UNSAMPLED_PERIODS * period_ns &&
	       100 * unsampled_ns > MUCH_UNSAMPLED_PERCENT * (unsampled_ns + sampled_ns);
}

static void warn_of_unsampled_time(const struct scan_summary *scan, GPtrArray *warnings)
{
	for (unsigned i = 0; i < scan->event_count; i++) {
		const struct scanned_event *scanned = &scan->events[i];

		if (!much_is_unsampled(scanned))
			continue;
		g_ptr_array_add(
			warnings,
			g_strdup_printf(
				"%.3f s of CPU time has no samples of '%s': for short "
				"tasks, set-user-id programs and time in the kernel, "
				"record cpu-clock as root or with CAP_BPF and "
				"CAP_PERFMON; for counters that take "
				"turns on the PMU, record fewer hardware events at once; for ticks that interrupt a BPF program, record fewer hits of other events",
				(double)scanned->unsampled_ns / NS_PER_SECOND,
				scanned->event->unique_name));
	}
}

static bool wants_long_comm(const struct selection *selection)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];

		if (matcher->key == SAMPLE_KEY_COMM && matcher_wants_one_value(matcher) &&
		    strlen(matcher->value) > COMM_BYTES_MAX)
			return true;
	}
	return false;
}

static void warn_of_no_match(const struct selection *selection, const struct scan_summary *scan,
			     GPtrArray *warnings)
{
	const char *advice = "labels/NAME/values lists what match can take";

	if (scan->selected_samples || !scan->considered_samples)
		return;
	if (wants_long_comm(selection))
		advice = "the kernel cuts a command's name at 15 bytes";
	else if (selection->hides_idle && !selection->focus && !selection->matchers->len)
		advice = "they are all idle waits, which idle=0 leaves out";
	else if (selection->focus)
		advice = "focus is a regular expression, in which spaces and letter case count";
	g_ptr_array_add(warnings, g_strdup_printf("the filters take none of the %" PRIu64
						  " samples of these hosts and this time: %s",
						  scan->considered_samples, advice));
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

GPtrArray *warnings_of_scan(const struct query_plan *plan, const struct scan_summary *scan)
{
	GPtrArray *warnings = g_ptr_array_new_with_free_func(g_free);
	const GPtrArray *of_symbols = scan->symbol_warnings;
	GHashTableIter damaged;
	void *name;
	void *reason;

	g_hash_table_iter_init(&damaged, scan->damaged);
	while (g_hash_table_iter_next(&damaged, &name, &reason))
		g_ptr_array_add(warnings,
				g_strdup_printf("%s is damaged, and samples in it are left out: %s",
						(char *)name, (char *)reason));
	for (unsigned i = 0; i < of_symbols->len; i++)
		g_ptr_array_add(warnings, g_strdup(g_ptr_array_index(of_symbols, i)));
	warn_of_plan(plan, scan->event, warnings);
	warn_of_no_match(plan->selection, scan, warnings);
	stack_advice_warn_of_cuts(scan->cuts, scan->selected_samples, warnings);
	warn_of_unsampled_time(scan, warnings);
	if (plan->hides_dropped || scan->hides_loss)
		warn_of_hidden_loss(warnings);
	g_ptr_array_sort(warnings, compare_texts);
	expiry_warn(plan->expiry, warnings);
	return warnings;
}
