#include "collector/export/perf_data/merged_events.h"

#include <time.h>

#include "collector/export/perf_data/tracepoint_formats.h"
#include "collector/export/perf_data/widen.h"
#include "collector/query/events.h"

enum {
	/*
	 * In a pipe, perf takes more ids than one ATTR record holds for several events. It also
	 * finds a sample's event by a search whose time grows with the ids.
	 */
	FLEET_COUNTERS_MAX = 8000,
	/* Up to so many streams are no fleet, and keep as many counters as memory allows. */
	FEW_STREAMS = 16,
	FEW_STREAMS_COUNTERS_MAX = COUNTERS_MAX / 4,
};

struct merged_event {
	char *name;
	struct perf_event_attr attr;
	bool internal;
	bool has_loss;
	struct event *event;
};

struct merged_counter {
	struct counter counter; /* with its stream's id */
	uint64_t id;            /* in the download */
	struct binding *binding;
};

struct merged_events {
	const char *only;
	char *only_key;
	uint64_t omitted_fields;
	GPtrArray *events;    /* struct merged_event, in order of appearance */
	GHashTable *by_name;  /* the same, by their keys */
	GHashTable *bindings; /* by "STREAM KEY", and once counters are shared by "*FORMAT KEY" */
	GPtrArray *counters;  /* struct merged_counter, in order of appearance */
	unsigned counters_max;
	bool shares_counters, without_internal;
	TracepointFormats *formats;
	EventTable *table; /* NULL until finished */
};

static void merged_event_free(void *data)
{
	struct merged_event *event = data;

	g_free(event->name);
	g_free(event);
}

static void binding_free(void *data)
{
	struct binding *binding = data;

	g_hash_table_unref(binding->counters);
	g_free(binding);
}

MergedEvents *merged_events_new(const char *only, uint64_t omitted_fields, unsigned stream_count)
{
	MergedEvents *events = g_new0(MergedEvents, 1);

	events->counters_max = stream_count > FEW_STREAMS ? FLEET_COUNTERS_MAX
			       : stream_count > 1         ? FEW_STREAMS_COUNTERS_MAX
							  : COUNTERS_MAX;
	events->only = only;
	events->omitted_fields = omitted_fields;
	events->only_key = only ? event_canonical_name(only) : NULL;
	events->events = g_ptr_array_new_with_free_func(merged_event_free);
	events->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	events->bindings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, binding_free);
	events->counters = g_ptr_array_new_with_free_func(g_free);
	events->formats = tracepoint_formats_new();
	return events;
}

void merged_events_hide_others(MergedEvents *events)
{
	events->shares_counters = events->without_internal = true;
}

void merged_events_free(MergedEvents *events)
{
	if (!events)
		return;
	g_hash_table_unref(events->by_name);
	g_hash_table_unref(events->bindings);
	g_ptr_array_unref(events->events);
	g_ptr_array_unref(events->counters);
	tracepoint_formats_free(events->formats);
	event_table_free(events->table);
	g_free(events->only_key);
	g_free(events);
}

static struct merged_event *merge_event(MergedEvents *events, const char *key,
					const struct envelope_event *listed,
					const struct perf_event_attr *attr)
{
	struct merged_event *merged = g_hash_table_lookup(events->by_name, key);

	if (merged) {
		attr_widen(&merged->attr, attr);
		if (!g_str_equal(merged->name, listed->name)) {
			g_free(merged->name);
			merged->name = event_canonical_name(listed->name);
		}
		return merged;
	}
	merged = g_new0(struct merged_event, 1);
	merged->name = g_strdup(listed->name);
	merged->attr = *attr;
	merged->internal = listed->internal;
	g_ptr_array_add(events->events, merged);
	g_hash_table_insert(events->by_name, g_strdup(key), merged);
	return merged;
}

static void add_counter(MergedEvents *events, struct binding *binding, struct counter counter)
{
	struct merged_counter *merged = g_hash_table_lookup(binding->counters, &counter.id);

	if (merged) {
		merged->counter = counter;
		return;
	}
	merged = g_new(struct merged_counter, 1);
	*merged = (struct merged_counter){ .counter = counter, .binding = binding };
	g_ptr_array_add(events->counters, merged);
	g_hash_table_insert(binding->counters, &merged->counter.id, merged);
	binding->recent[counter.id % RECENT_COUNTERS] = merged;
	binding->first_counter = binding->first_counter ?: merged;
}

static struct error *add_event(MergedEvents *events, struct binding *binding, const char *key,
			       const struct envelope_event *listed, const struct event *event)
{
	struct perf_event_attr attr = event->attr;

	attr.sample_type &= ~events->omitted_fields;
	attr.cgroup &= !(events->omitted_fields & PERF_SAMPLE_CGROUP);
	if (attr.type == PERF_TYPE_TRACEPOINT) {
		if (!binding->format_id)
			TRY(tracepoint_formats_add(events->formats, event, &binding->format_id));
		attr.config = binding->format_id;
	}
	binding->merged = merge_event(events, key, listed, &attr);
	for (unsigned i = 0; i < event->counters->len && !events->shares_counters; i++)
		add_counter(events, binding, g_array_index(event->counters, struct counter, i));
	if (!binding->first_counter)
		add_counter(events, binding, (struct counter){ .cpu = -1, .tid = -1 });
	events->shares_counters |= events->counters->len > events->counters_max;
	return NULL;
}

static struct error *bind_event(MergedEvents *events, unsigned stream, const char *event_key,
				const struct envelope_event *listed, const struct event *event,
				struct binding **bound)
{
	g_autofree char *key = g_strdup_printf("%u %s", stream, event_key);
	struct binding *binding = g_hash_table_lookup(events->bindings, key);

	if (!binding && events->shares_counters) {
		uint16_t format_id = 0;

		if (event->attr.type == PERF_TYPE_TRACEPOINT)
			TRY(tracepoint_formats_add(events->formats, event, &format_id));
		g_free(key);
		key = g_strdup_printf("*%u %s", format_id, event_key);
		binding = g_hash_table_lookup(events->bindings, key);
	}
	if (events->table) {
		*bound = binding && binding->event ? binding : NULL;
		return NULL;
	}
	if (!binding) {
		binding = g_new0(struct binding, 1);
		binding->counters = g_hash_table_new(g_int64_hash, g_int64_equal);
		g_hash_table_insert(events->bindings, g_strdup(key), binding);
	}
	*bound = binding;
	return add_event(events, binding, strchr(key, ' ') + 1, listed, event);
}

static GArray *list_identities(const struct envelope *envelope, const char *asked)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();

	for (unsigned i = 0; i < envelope->events->len; i++) {
		const struct envelope_event *listed =
			&g_array_index(envelope->events, struct envelope_event, i);

		g_ptr_array_add(names, listed->internal ? NULL : listed->name);
	}
	return event_identities_of_names(names, asked);
}

struct error *merged_events_bind(MergedEvents *events, unsigned stream, const struct chunk *chunk,
				 GPtrArray **bindings)
{
	g_autoptr(GPtrArray) bound = g_ptr_array_new();
	g_autoptr(GArray) identities = list_identities(chunk->envelope, events->only);
	unsigned internals = 0;

	for (unsigned i = 0; i < event_table_count(chunk->events); i++) {
		const struct envelope_event *listed =
			&g_array_index(chunk->envelope->events, struct envelope_event, i);
		const char *own = event_identity_at(identities, i)->key;
		g_autofree char *key = own ? g_strconcat("+", own, NULL)
					   : g_strdup_printf("%u %s", internals++, listed->name);
		struct binding *binding = NULL;

		if (own ? !events->only || event_identity_is_in(event_identity_at(identities, i),
								events->only_key)
			: !events->without_internal)
			TRY(bind_event(events, stream, key, listed,
				       event_table_at(chunk->events, i), &binding));
		g_ptr_array_add(bound, binding);
	}
	*bindings = g_steal_pointer(&bound);
	return NULL;
}

void binding_mark_loss(struct binding *binding)
{
	binding->merged->has_loss = true;
}

/* Times in a download are fleet time, which is what perf calls the realtime clock. */
static struct error *table_add(EventTable *table, struct perf_event_attr attr, const char *name,
			       struct event **event)
{
	attr.use_clockid = 1;
	attr.clockid = CLOCK_REALTIME;
	return event_table_add(table, &attr, name, event);
}

static struct error *finish_events(MergedEvents *events, bool internal)
{
	for (unsigned i = 0; i < events->events->len; i++) {
		struct merged_event *merged = g_ptr_array_index(events->events, i);

		if (merged->internal != internal || (internal && !merged->has_loss))
			continue;
		TRY(table_add(events->table, merged->attr, merged->name, &merged->event));
		merged->event->internal = internal;
	}
	return NULL;
}

/* The first counter to have an id keeps it. The others get the lowest that nobody has. */
static void number_counters(GPtrArray *counters)
{
	g_autoptr(GHashTable) taken = g_hash_table_new(g_int64_hash, g_int64_equal);
	uint64_t spare = 1;

	for (unsigned i = 0; i < counters->len; i++) {
		struct merged_counter *merged = g_ptr_array_index(counters, i);

		if (merged->binding->event && g_hash_table_add(taken, &merged->counter.id))
			merged->id = merged->counter.id;
	}
	for (unsigned i = 0; i < counters->len; i++) {
		struct merged_counter *merged = g_ptr_array_index(counters, i);

		if (!merged->binding->event || merged->id)
			continue;
		while (g_hash_table_contains(taken, &spare))
			spare++;
		merged->id = spare++;
	}
}

/* Gives each event one counter, whose id is the event's index plus one. */
static struct error *share_counters(MergedEvents *events)
{
	for (unsigned i = 0; i < events->counters->len; i++) {
		struct merged_counter *merged = g_ptr_array_index(events->counters, i);
		struct event *event = merged->binding->merged->event;

		if (!event)
			continue;
		merged->id = event->index + 1;
		TRY(event_table_add_counter(
			events->table, event,
			(struct counter){ .id = merged->id, .cpu = -1, .tid = -1 }));
	}
	return NULL;
}

static struct error *finish_counters(MergedEvents *events)
{
	for (unsigned i = 0; i < events->counters->len; i++) {
		struct merged_counter *merged = g_ptr_array_index(events->counters, i);

		merged->binding->event = merged->binding->merged->event;
	}
	if (events->shares_counters)
		return share_counters(events);
	number_counters(events->counters);
	for (unsigned i = 0; i < events->counters->len; i++) {
		const struct merged_counter *merged = g_ptr_array_index(events->counters, i);
		struct counter counter = merged->counter;

		counter.id = merged->id;
		if (merged->binding->event)
			TRY(event_table_add_counter(events->table, merged->binding->merged->event,
						    counter));
	}
	return NULL;
}

/* A perf.data needs an event, even if it is empty. */
static struct error *add_placeholder(EventTable *table)
{
	const struct perf_event_attr dummy = { .type = PERF_TYPE_SOFTWARE,
					       .config = PERF_COUNT_SW_DUMMY,
					       .sample_period = 1,
					       .exclude_kernel = 1 };
	struct event *event = NULL;

	TRY(table_add(table, attr_normal_form(&dummy), "dummy", &event));
	return event_table_add_counter(table, event,
				       (struct counter){ .id = 1, .cpu = -1, .tid = -1 });
}

struct error *merged_events_finish(MergedEvents *events)
{
	events->table = event_table_new();
	TRY(finish_events(events, false));
	TRY(finish_events(events, true));
	TRY(finish_counters(events));
	return event_table_count(events->table) ? NULL : add_placeholder(events->table);
}

const EventTable *merged_events_table(const MergedEvents *events)
{
	return events->table;
}

const EventTable *merged_events_formats(const MergedEvents *events)
{
	return tracepoint_formats_table(events->formats);
}

uint64_t binding_id(const struct binding *binding, uint64_t id)
{
	const struct merged_counter *merged = binding->recent[id % RECENT_COUNTERS];

	if (!merged || merged->counter.id != id)
		merged = g_hash_table_lookup(binding->counters, &id);
	return (merged ?: binding->first_counter)->id;
}

size_t merged_events_memory(const MergedEvents *events)
{
	enum {
		BINDING_BYTES = 1024,
		COUNTER_BYTES = 192
	};

	return (size_t)g_hash_table_size(events->bindings) * BINDING_BYTES +
	       (size_t)events->counters->len * COUNTER_BYTES;
}
