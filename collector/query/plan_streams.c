/* Makes a plan's streams, and numbers the events that they have. */
#include "collector/query/events.h"
#include "collector/query/gaps.h"
#include "collector/query/overlap.h"
#include "collector/query/planner_private.h"
#include "collector/query/scope.h"
#include "collector/query/warnings.h"

enum {
	/* Beside its struct and texts: its arrays, and its entries in the plan's tables. */
	STREAM_MEMORY = 192,
	/* What jansson takes for a document, and for each byte of its text. */
	DOCUMENT_MEMORY = 256,
	DOCUMENT_MEMORY_PER_BYTE = 8,
};

struct numbering {
	struct query_plan *plan;
	GHashTable *event_indices; /* + 1, by a key that tells events apart */
	GHashTable *identities;    /* of each of the documents that lists events */
	const char *asked_key;     /* of the selection's event, or NULL */
	struct plan_stream *stream;
};

void plan_stream_free(void *data)
{
	struct plan_stream *stream = data;

	overlap_free(stream->overlap);
	g_clear_pointer(&stream->tombstones, g_array_unref);
	g_array_unref(stream->dropped);
	json_decref(stream->described_target);
	json_decref(stream->labels);
	json_decref(stream->described_events);
	g_free(stream->events);
	g_free(stream->sampled);
	g_array_unref(stream->runs);
	g_free(stream);
}

void plan_event_clear(void *data)
{
	struct plan_event *event = data;

	g_free(event->name);
	g_free(event->unique_name);
}

/* The caller owns a reference. Only documents of selected streams are kept for the next. */
static json_t *parse_document(const Planner *work, const char *text)
{
	return json_incref(g_hash_table_lookup(work->documents, text))
		       ?: json_loads(text, 0, NULL) ?: json_null();
}

static struct error *keep_document(Planner *work, const char *text, json_t *document)
{
	if (g_hash_table_contains(work->documents, text))
		return NULL;
	g_hash_table_insert(work->documents, g_strdup(text), document);
	return plan_charge(work->plan, DOCUMENT_MEMORY + DOCUMENT_MEMORY_PER_BYTE * strlen(text));
}

struct error *planner_add_stream(Planner *work, const char *name, const struct series *series,
				 struct plan_stream **out)
{
	struct query_plan *plan = work->plan;
	bool by_labels = plan->selection->matchers->len > 0;
	g_autoptr(json_t) labels = by_labels ? parse_document(work, series->labels) : NULL;
	g_autoptr(json_t) events =
		plan->selection->presence ? parse_document(work, series->events) : NULL;
	struct stream_fields fields = { series->host, name, labels, events };

	warning_checker_add_stream(plan->checker, &fields);
	if (!selection_takes_stream(plan->selection, &fields))
		return NULL;

	g_autoptr(json_t) visible = events ? scope_visible_events(plan->selection, &fields) : NULL;
	g_autofree char *visible_text = visible ? json_dumps(visible, JSON_COMPACT) : NULL;
	const char *events_text = visible_text ?: series->events;
	struct plan_stream stream = {
		.name = name ? g_string_chunk_insert(plan->texts, name) : "",
		.host = g_string_chunk_insert_const(plan->texts, series->host),
		.labels =
			by_labels ? g_steal_pointer(&labels) : parse_document(work, series->labels),
		.described_events = parse_document(work, events_text),
		.times = plan->times,
		.is_series = !name,
		.boot_id = "",
		.origin_ns = INT64_MAX,
		.last_origin_ns = INT64_MIN,
		.dropped = g_array_new(false, true, sizeof(struct event_counts)),
		.runs = g_array_new(false, false, sizeof(struct plan_run)),
		.start_ns = INT64_MAX,
		.end_ns = INT64_MIN,
		.first_ns = INT64_MIN,
	};
	plan_stream_find_waits(&stream);
	g_ptr_array_add(plan->streams, *out = g_memdup2(&stream, sizeof(stream)));
	TRY(keep_document(work, series->labels, stream.labels));
	TRY(keep_document(work, events_text, stream.described_events));
	return plan_charge(plan, sizeof(stream) + STREAM_MEMORY + strlen(stream.name));
}

static void name_event(struct plan_event *event, const char *unique_name, size_t rank_length)
{
	plan_event_clear(event);
	event->unique_name = g_strdup(unique_name);
	event->name =
		g_strndup(unique_name, strlen(unique_name) - MIN(rank_length, strlen(unique_name)));
}

static uint32_t find_event(struct numbering *work, json_t *described,
			   const struct event_identity *own)
{
	GArray *events = work->plan->events;
	const char *name = json_string_value(json_object_get(described, "name")) ?: "";
	bool is_asked = event_identity_is_in(own, work->asked_key);
	g_autofree char *key =
		g_strconcat(own->key ? "+" : "-", is_asked ? work->asked_key : own->key ?: name, NULL);
	unsigned index = GPOINTER_TO_UINT(g_hash_table_lookup(work->event_indices, key));
	const char *spelling = (is_asked ? work->plan->selection->event : own->unique_name) ?: name;
	size_t rank_length = strlen(own->unique_name ?: name) - strlen(name);

	if (!index) {
		struct plan_event event = { .internal = !own->key, .speed_since_ns = INT64_MIN };

		name_event(&event, spelling, rank_length);
		index = g_array_append_val(events, event)->len;
		g_hash_table_insert(work->event_indices, g_steal_pointer(&key),
				    GUINT_TO_POINTER(index));
	} else if (!g_str_equal(plan_event_at(work->plan, index - 1)->unique_name, spelling)) {
		name_event(plan_event_at(work->plan, index - 1), own->key ?: name, rank_length);
	}
	if (is_asked)
		work->plan->selected_event = (int)index - 1;

	struct plan_event *event = plan_event_at(work->plan, index - 1);
	json_t *frequency = json_object_get(described, "frequency");
	bool has_speed = event_quantity(event->name) != QUANTITY_WALL_NS || !event_has_waits(name);
	if (has_speed && work->stream->last_origin_ns >= event->speed_since_ns) {
		event->speed_since_ns = work->stream->last_origin_ns;
		event->by_frequency = frequency != NULL;
		event->speed =
			json_integer_value(frequency ?: json_object_get(described, "period"));
	}
	return index - 1;
}

static void number_events(struct numbering *work)
{
	struct plan_stream *stream = work->stream;
	const GArray *identities = g_hash_table_lookup(work->identities, stream->described_events);

	if (!identities) {
		identities = event_identities_of_json(stream->described_events,
						      work->plan->selection->event);
		g_hash_table_insert(work->identities, stream->described_events, (void *)identities);
	}
	stream->event_count = json_array_size(stream->described_events);
	stream->events = g_new(uint32_t, stream->event_count);
	for (uint32_t i = 0; i < stream->event_count; i++)
		stream->events[i] = find_event(work, json_array_get(stream->described_events, i),
					       event_identity_at(identities, i));
}

static void add_dropped(struct query_plan *plan, struct plan_stream *stream)
{
	const GArray *dropped = stream->dropped;

	stream->dropped_samples = 0;
	if (plan->selection->scopes_tasks) {
		for (unsigned i = 0; i < dropped->len; i++)
			plan->hides_dropped |=
				g_array_index(dropped, struct event_counts, i).samples > 0;
		g_array_set_size(stream->dropped, 0);
	}
	for (uint32_t i = 0; i < MIN(dropped->len, stream->event_count); i++) {
		const struct event_counts *counts = &g_array_index(dropped, struct event_counts, i);
		struct plan_event *event = plan_event_at(plan, stream->events[i]);

		event->dropped_samples += counts->samples;
		event->lost_events += counts->lost_events;
		event->lost_samples += counts->lost_samples;
		event->unsampled_ns += counts->unsampled_ns;
		if (!plan->selection->event || plan->selected_event == (int)stream->events[i])
			stream->dropped_samples += counts->samples;
	}
}

void plan_sum_dropped(struct query_plan *plan)
{
	for (unsigned i = 0; i < plan->events->len; i++) {
		struct plan_event *event = plan_event_at(plan, i);

		event->dropped_samples = event->lost_events = event->lost_samples = 0;
		event->unsampled_ns = 0;
	}
	for (unsigned i = 0; i < plan->streams->len; i++)
		add_dropped(plan, plan->streams->pdata[i]);
}

static int compare_streams(const void *first, const void *second)
{
	const struct plan_stream *a = *(struct plan_stream *const *)first;
	const struct plan_stream *b = *(struct plan_stream *const *)second;

	if (a->host != b->host)
		return strcmp(a->host, b->host);
	return a->origin_ns != b->origin_ns ? (a->origin_ns < b->origin_ns ? -1 : 1)
					    : strcmp(a->name, b->name);
}

void plan_sort_streams(struct query_plan *plan)
{
	g_ptr_array_sort(plan->streams, compare_streams);
}

static struct error *finish_stream(Transaction *transaction, struct numbering *work)
{
	struct query_plan *plan = work->plan;
	struct plan_stream *stream = work->stream;

	if (stream->has_gaps)
		TRY(gaps_count_missing(transaction, plan->selection, stream->id,
				       stream->expired_sequence, &stream->missing_chunks));
	plan->missing_chunks += stream->missing_chunks;
	if (stream->has_tombstones)
		TRY(gaps_sum_dropped(transaction, plan->selection, stream->id, stream->dropped));
	if (stream->is_series || stream->runs->len || stream->dropped->len)
		number_events(work);
	return NULL;
}

struct error *planner_finish_streams(Planner *planner)
{
	struct query_plan *plan = planner->plan;
	g_autoptr(GHashTable) event_indices =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) identities =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	g_autofree char *asked_key =
		plan->selection->event ? event_canonical_name(plan->selection->event) : NULL;
	struct numbering work = { plan, event_indices, identities, asked_key };

	plan_sort_streams(plan);
	for (unsigned i = 0; i < plan->streams->len; i++) {
		work.stream = g_ptr_array_index(plan->streams, i);
		TRY(finish_stream(planner->transaction, &work));
	}
	plan_sum_dropped(plan);
	return NULL;
}
