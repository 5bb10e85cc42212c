#include "shared/perf/events.h"

#include <stddef.h>

enum {
	RECENT_IDS = 256
};

/* A counter's event and its index there. The id comes first: it is the hash table's key. */
struct counter_entry {
	uint64_t id;
	struct event *event;
	unsigned position;
};

struct event_table {
	GPtrArray *events;
	GHashTable *entries;
	/* The kernel numbers counters in sequence, so this answers nearly every sample. */
	const struct counter_entry *recent[RECENT_IDS];
};

static void event_free(void *data)
{
	struct event *event = data;

	g_free(event->name);
	g_free(event->filter);
	g_free(event->tracepoint.system);
	g_free(event->tracepoint.format);
	g_array_unref(event->counters);
	g_free(event);
}

EventTable *event_table_new(void)
{
	EventTable *table = g_new0(EventTable, 1);

	table->events = g_ptr_array_new_with_free_func(event_free);
	table->entries = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return table;
}

void event_table_free(EventTable *table)
{
	if (!table)
		return;
	g_hash_table_unref(table->entries);
	g_ptr_array_unref(table->events);
	g_free(table);
}

struct error *event_table_add(EventTable *table, const struct perf_event_attr *attr,
			      const char *name, struct event **event)
{
	if (table->events->len >= EVENTS_MAX)
		return error_new(ERROR_LIMIT, "more than %d events in one recording", EVENTS_MAX);

	struct event *added = g_new0(struct event, 1);
	added->index = table->events->len;
	added->attr = *attr;
	added->counters = g_array_new(false, false, sizeof(struct counter));
	event_set_name(added, name);
	g_ptr_array_add(table->events, added);
	*event = added;
	return NULL;
}

struct error *event_table_add_copy(EventTable *table, const struct event *source,
				   const struct perf_event_attr *attr, struct event **event)
{
	TRY(event_table_add(table, attr, source->name, event));
	(*event)->internal = source->internal;
	(*event)->filter = g_strdup(source->filter);
	event_set_tracepoint(*event, &source->tracepoint);
	for (unsigned i = 0; i < source->counters->len; i++)
		TRY(event_table_add_counter(table, *event,
					    g_array_index(source->counters, struct counter, i)));
	return NULL;
}

struct error *event_table_add_counter(EventTable *table, struct event *event,
				      struct counter counter)
{
	struct counter_entry *entry = g_hash_table_lookup(table->entries, &counter.id);

	if (entry) {
		g_array_index(entry->event->counters, struct counter, entry->position) = counter;
		return NULL;
	}
	if (g_hash_table_size(table->entries) >= COUNTERS_MAX)
		return error_new(ERROR_LIMIT, "more than %d counters in one recording",
				 COUNTERS_MAX);

	entry = g_new(struct counter_entry, 1);
	*entry = (struct counter_entry){ counter.id, event, event->counters->len };
	g_array_append_val(event->counters, counter);
	g_hash_table_add(table->entries, entry);
	table->recent[counter.id % RECENT_IDS] = entry;
	return NULL;
}

unsigned event_table_count(const EventTable *table)
{
	return table->events->len;
}

struct event *event_table_at(const EventTable *table, unsigned index)
{
	return g_ptr_array_index(table->events, index);
}

bool event_table_any(const EventTable *table, bool (*test)(const struct perf_event_attr *attr))
{
	for (unsigned i = 0; i < event_table_count(table); i++)
		if (test(&event_table_at(table, i)->attr))
			return true;
	return false;
}

struct event *event_table_find(const EventTable *table, uint64_t id)
{
	const struct counter_entry *entry = table->recent[id % RECENT_IDS];

	if (!entry || entry->id != id)
		entry = g_hash_table_lookup(table->entries, &id);
	if (entry)
		return entry->event;
	return id == 0 && table->events->len ? event_table_at(table, 0) : NULL;
}

void event_set_name(struct event *event, const char *name)
{
	g_autofree char *old = event->name;

	/* Names go into JSON, and must read the same when they come back. */
	event->name = name ? g_utf8_make_valid(name, (gssize)strnlen(name, EVENT_NAME_MAX)) : NULL;
	for (size_t size = name ? strlen(event->name) : 0; size > EVENT_NAME_MAX;) {
		size = (size_t)(g_utf8_prev_char(event->name + size) - event->name);
		event->name[size] = '\0';
	}
}

void event_set_tracepoint(struct event *event, const struct tracepoint *tracepoint)
{
	g_autofree char *old_system = event->tracepoint.system;
	g_autofree char *old_format = event->tracepoint.format;

	event->tracepoint = *tracepoint;
	event->tracepoint.system = g_strdup(tracepoint->system);
	event->tracepoint.format = g_strdup(tracepoint->format);
}

#define ATTR_FLAGS_OFFSET (offsetof(struct perf_event_attr, read_format) + sizeof(uint64_t))

uint64_t attr_flags(const struct perf_event_attr *attr)
{
	return load_u64((const uint8_t *)attr + ATTR_FLAGS_OFFSET);
}

void attr_set_flags(struct perf_event_attr *attr, uint64_t flags)
{
	store_u64((uint8_t *)attr + ATTR_FLAGS_OFFSET, flags);
}

struct perf_event_attr attr_read(struct span bytes)
{
	struct perf_event_attr attr = { 0 };

	if (bytes.size)
		memcpy(&attr, bytes.data, MIN(bytes.size, sizeof(attr)));
	attr.size = sizeof(attr);
	return attr;
}
