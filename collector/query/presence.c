#include "collector/query/presence.h"

#include "collector/query/events.h"

#define ANY_EVENT SIZE_MAX

/* The values of the first three are a GArray of bool, by event. It is empty if all are false. */
struct presence {
	GHashTable *streams;           /* by id */
	GHashTable *series;            /* by series_key() */
	GHashTable *series_of_streams; /* the same, for runs that are rolled up before the plan */
	GHashTable *hosts;
};

static GHashTable *table_new(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
				     (GDestroyNotify)g_array_unref);
}

Presence *presence_new(void)
{
	Presence *presence = g_new(Presence, 1);

	*presence = (Presence){ table_new(), table_new(), table_new(),
				g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) };
	return presence;
}

void presence_free(Presence *presence)
{
	if (!presence)
		return;
	g_hash_table_unref(presence->streams);
	g_hash_table_unref(presence->series);
	g_hash_table_unref(presence->series_of_streams);
	g_hash_table_unref(presence->hosts);
	g_free(presence);
}

static char *series_key(const struct stream_fields *stream)
{
	g_autoptr(json_t) both = json_pack("[O? O?]", stream->labels, stream->events);
	g_autofree char *text = json_dumps(both, JSON_COMPACT | JSON_SORT_KEYS);

	return g_strconcat(text, stream->host, NULL);
}

/* Takes key. Returns whether the entry has a sampled event. */
static bool merge(GHashTable *table, char *key, const atomic_bool *sampled, size_t count)
{
	GArray *events = g_hash_table_lookup(table, key);

	if (events)
		g_free(key);
	else
		g_hash_table_insert(table, key, events = g_array_new(false, true, sizeof(bool)));
	for (size_t i = 0; i < count; i++) {
		if (sampled[i])
			g_array_index(g_array_set_size(events, count), bool, i) = true;
	}
	return events->len > 0;
}

void presence_add(Presence *presence, const struct stream_fields *stream,
		  const atomic_bool *sampled)
{
	size_t count = json_array_size(stream->events);

	if (stream->id && !merge(presence->streams, g_strdup(stream->id), sampled, count))
		return;
	if (merge(stream->id ? presence->series_of_streams : presence->series, series_key(stream),
		  sampled, count))
		g_hash_table_add(presence->hosts, g_strdup(stream->host));
}

bool presence_is_empty(const Presence *presence)
{
	return g_hash_table_size(presence->hosts) == 0;
}

static bool table_has(GHashTable *table, const char *key, size_t index)
{
	const GArray *events = g_hash_table_lookup(table, key);

	if (!events || index == ANY_EVENT)
		return events && events->len > 0;
	return index < events->len && g_array_index(events, bool, index);
}

static bool has_samples(const Presence *presence, const struct stream_fields *stream, size_t index)
{
	if (stream->id && table_has(presence->streams, stream->id, index))
		return true;
	if (!stream->events)
		return false;

	g_autofree char *key = series_key(stream);
	return table_has(presence->series, key, index) ||
	       (!stream->id && table_has(presence->series_of_streams, key, index));
}

bool presence_has(const Presence *presence, const struct stream_fields *stream)
{
	return g_hash_table_contains(presence->hosts, stream->host) &&
	       ((!stream->id && !stream->events) || has_samples(presence, stream, ANY_EVENT));
}

bool presence_event_is_common(json_t *event)
{
	enum quantity quantity = event_quantity(json_string_value(json_object_get(event, "name")));

	return json_is_true(json_object_get(event, "internal")) ||
	       (quantity != QUANTITY_EVENTS && quantity != QUANTITY_LATENCY_NS);
}

bool presence_shows_event(const Presence *presence, const struct stream_fields *stream,
			  size_t index)
{
	return presence_event_is_common(json_array_get(stream->events, index)) ||
	       has_samples(presence, stream, index);
}
