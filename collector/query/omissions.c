#include "collector/query/omissions.h"

#include "shared/options.h"

enum {
	EVENTS_SHOWN = 8
};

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
static const char *find_stand_in(const struct query_plan *plan, int event, unsigned *next)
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
		const char *other = find_stand_in(plan, event, &next);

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

		if (stream->start_ns < stream->end_ns && stream_has_event(stream, event))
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

/* An import states no boot and no target, and its place in time may be a guess. */
static void warn_of_import_beside_agent(const struct query_plan *plan, int event,
					GPtrArray *warnings)
{
	const struct plan_stream *import = find_import_beside_agent(plan, event);

	if (import)
		g_ptr_array_add(
			warnings,
			g_strdup_printf(
				"an import and an agent have recorded '%s' at the same time, "
				"and tasks that both have count twice: " STREAM_ID_KEY
				"!=\"%s\" in match leaves the import out",
				import->host, import->name));
}

void omissions_describe(const struct query_plan *plan, int event, GPtrArray *warnings)
{
	/* The event and the hosts are then absent through no fault of their own. */
	if (slips_describe(plan->slips, warnings))
		return;
	if (event == NO_EVENT && plan->selection->event)
		g_ptr_array_add(warnings, describe_absent_event(plan));
	if (event >= 0) {
		warn_of_other_events(plan, event, warnings);
		warn_of_import_beside_agent(plan, event, warnings);
	}
	warn_of_absent_hosts(plan, warnings);
}
