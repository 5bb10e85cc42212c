#include "collector/query/contested_times.h"

#include "collector/query/events.h"

enum {
	HOSTS_AT_ONCE = 60
};

/* The streams of one host come in order of start. Those that may still overlap stay open. */
struct sweep {
	GStringChunk *texts;
	int64_t host;
	GArray *open[2]; /* struct stream_summary: agents' streams, and imports */
	GArray *found;
};

static int64_t earlier(int64_t time_ns)
{
	return MAX(time_ns, INT64_MIN + FLEET_TIME_SLACK_NS) - FLEET_TIME_SLACK_NS;
}

static int64_t later(int64_t time_ns)
{
	return MIN(time_ns, INT64_MAX - 1 - FLEET_TIME_SLACK_NS) + FLEET_TIME_SLACK_NS;
}

/* A query may spell an event so that any two with one canonical name are summed. */
static bool share_an_event(const struct stream_summary *a, const struct stream_summary *b)
{
	g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	bool shared = false;

	for (const struct stream_summary *stream = a; stream; stream = stream == a ? b : NULL) {
		g_autoptr(json_t) events = json_loads(stream->events, 0, NULL);
		size_t index;
		json_t *event;

		json_array_foreach(events, index, event) {
			g_autofree char *name = event_canonical_name(
				json_string_value(json_object_get(event, "name")) ?: "");

			if (stream == b)
				shared |= g_hash_table_contains(names, name);
			else if (!json_is_true(json_object_get(event, "internal")))
				g_hash_table_add(names, g_steal_pointer(&name));
		}
	}
	return shared;
}

/* An import beside an agent is not resolved, but its warning needs both streams. */
static bool may_overlap(const struct stream_summary *a, const struct stream_summary *b)
{
	if (!*a->boot_id || !*b->boot_id)
		return a->start_ns < b->end_ns && b->start_ns < a->end_ns && share_an_event(a, b);
	if (!g_str_equal(a->boot_id, b->boot_id) ||
	    MAX(a->origin_perf_ns, b->origin_perf_ns) > MIN(a->end_perf_ns, b->end_perf_ns))
		return false;

	g_autoptr(json_t) a_described = json_loads(a->target, 0, NULL);
	g_autoptr(json_t) b_described = json_loads(b->target, 0, NULL);
	struct stream_target a_target = stream_target_unpack(a_described);
	struct stream_target b_target = stream_target_unpack(b_described);
	return targets_may_overlap(&a_target, &b_target) && share_an_event(a, b);
}

static void compare_with_open(struct sweep *sweep, GArray *open,
			      const struct stream_summary *stream)
{
	for (unsigned i = open->len; i-- > 0;) {
		const struct stream_summary *other = &g_array_index(open, struct stream_summary, i);
		struct stream_span span = { stream->id, stream->host_id, earlier(stream->start_ns),
					    later(MIN(stream->end_ns, other->end_ns)) };

		if (later(other->end_ns) < stream->start_ns) {
			g_array_remove_index_fast(open, i);
		} else if (may_overlap(stream, other)) {
			g_array_append_val(sweep->found, span);
			span.stream = other->id;
			g_array_append_val(sweep->found, span);
		}
	}
}

static struct error *take_stream(void *context, const struct stream_summary *stream)
{
	struct sweep *sweep = context;
	bool imported = !*stream->boot_id;
	struct stream_summary kept = *stream;

	if (stream->host_id != sweep->host) {
		sweep->host = stream->host_id;
		g_string_chunk_clear(sweep->texts);
		g_array_set_size(sweep->open[false], 0);
		g_array_set_size(sweep->open[true], 0);
	}
	compare_with_open(sweep, sweep->open[false], stream);
	if (!imported)
		compare_with_open(sweep, sweep->open[true], stream);
	kept.name = kept.host = kept.labels = NULL;
	kept.boot_id = g_string_chunk_insert(sweep->texts, stream->boot_id);
	kept.events = g_string_chunk_insert_const(sweep->texts, stream->events);
	kept.target = g_string_chunk_insert(sweep->texts, stream->target);
	g_array_append_val(sweep->open[imported], kept);
	return NULL;
}

static int compare_hosts(const void *first, const void *second)
{
	const struct stream_span *a = first;
	const struct stream_span *b = second;

	return (a->host > b->host) - (a->host < b->host);
}

static int compare_starts(const void *first, const void *second)
{
	const struct stream_span *a = first;
	const struct stream_span *b = second;

	return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

static void widen(struct stream_span *span, const struct stream_span *other)
{
	span->start_ns = MIN(span->start_ns, other->start_ns);
	span->end_ns = MAX(span->end_ns, other->end_ns);
}

/* One span for each host, in order of time, so that hosts that are read together are alike. */
static GArray *join_by_host(GArray *spans)
{
	GArray *joined = g_array_new(false, false, sizeof(struct stream_span));

	g_array_sort(spans, compare_hosts);
	for (unsigned i = 0; i < spans->len; i++) {
		const struct stream_span *span = &g_array_index(spans, struct stream_span, i);

		if (i > 0 && span->host == span[-1].host)
			widen(&g_array_index(joined, struct stream_span, joined->len - 1), span);
		else
			g_array_append_vals(joined, span, 1);
	}
	g_array_sort(joined, compare_starts);
	return joined;
}

struct error *contested_times_find(Transaction *transaction, GArray *spans, GArray *found)
{
	g_autoptr(GArray) joined = join_by_host(spans);
	g_autoptr(GArray) hosts = g_array_new(false, false, sizeof(int64_t));
	g_autoptr(GStringChunk) texts = g_string_chunk_new(1 << 12);
	g_autoptr(GArray) live = g_array_new(false, false, sizeof(struct stream_summary));
	g_autoptr(GArray) imports = g_array_new(false, false, sizeof(struct stream_summary));
	struct sweep sweep = { texts, 0, { live, imports }, found };

	for (unsigned i = 0; i < joined->len;) {
		struct stream_span all = g_array_index(joined, struct stream_span, i);

		for (g_array_set_size(hosts, 0); i < joined->len && hosts->len < HOSTS_AT_ONCE;
		     i++) {
			widen(&all, &g_array_index(joined, struct stream_span, i));
			g_array_append_val(hosts,
					   g_array_index(joined, struct stream_span, i).host);
		}
		TRY(catalog_list_streams_of_hosts(transaction, hosts, earlier(all.start_ns),
						  later(all.end_ns) + 1, take_stream, &sweep));
	}
	return NULL;
}
