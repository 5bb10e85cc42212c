/* Handles GET streams, from the catalog alone. */
#include <inttypes.h>

#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/catalog/stream_list.h"
#include "collector/query/events.h"
#include "collector/query/exec/scope_scan.h"
#include "collector/query/label_keys.h"
#include "collector/query/scope.h"
#include "shared/units.h"

enum {
	DEFAULT_LIMIT = 1000,
	ROWS_AT_ONCE = 2000,
};

struct listing {
	const struct selection *selection;
	uint64_t limit; /* 0 for all */
	JsonWriter *out;
	Budget *budget;
	size_t charged;

	const char *awaited; /* the stream after which the listing starts, until it has come */
	uint64_t rows, listed;
	int64_t last_read; /* an id */
	GString *next_cursor;
	bool has_more;
};

static const char *state_of(const struct listed_stream *stream)
{
	if (stream->pending)
		return "pending";
	if (!stream->has_ended)
		return "open";
	return stream->missing_chunks || stream->dropped_chunks ? "incomplete" : "complete";
}

static json_t *time_text(int64_t time_ns)
{
	g_autofree char *text = format_time(time_ns);

	return json_string(text);
}

static json_t *event_names(json_t *events)
{
	g_autoptr(GArray) identities = event_identities_of_json(events, NULL);
	json_t *names = json_array();

	for (unsigned i = 0; i < identities->len; i++) {
		const struct event_identity *event = event_identity_at(identities, i);

		if (event->key)
			json_array_append_new(names, json_text(event->unique_name));
	}
	return names;
}

static json_t *describe(const struct listed_stream *stream, json_t *labels, json_t *events)
{
	bool has_time = stream->start_ns <= stream->end_ns;

	return json_pack("{ss so sO? so sb ss so? so? so sI sI sI}", "id", stream->name, "host",
			 json_text(stream->host), "labels", labels, "events", event_names(events),
			 "imported", stream->imported, "state", state_of(stream), "from",
			 has_time ? time_text(stream->start_ns) : NULL, "to",
			 has_time ? time_text(stream->end_ns) : NULL, "last_seen",
			 time_text(stream->last_arrival), "chunks", (json_int_t)stream->chunks,
			 "missing_chunks", (json_int_t)stream->missing_chunks, "dropped_chunks",
			 (json_int_t)stream->dropped_chunks);
}

static struct error *add_stream(void *context, const struct listed_stream *stream)
{
	struct listing *listing = context;
	const char *event = listing->selection->event;

	listing->rows++;
	listing->last_read = stream->id;
	if (listing->has_more)
		return NULL;

	g_autoptr(json_t) labels = json_loads(stream->labels, 0, NULL);
	g_autoptr(json_t) all_events = json_loads(stream->events, 0, NULL);
	struct stream_fields fields = { stream->host, stream->name, labels, all_events };
	if (!selection_takes_stream(listing->selection, &fields))
		return NULL;
	if (listing->awaited) {
		listing->awaited =
			g_str_equal(listing->awaited, stream->name) ? NULL : listing->awaited;
		return NULL;
	}

	g_autoptr(json_t) events = scope_visible_events(listing->selection, &fields);
	if (event && !events_include(events, event))
		return NULL;
	listing->has_more = listing->limit && listing->listed == listing->limit;
	if (listing->has_more)
		return NULL;
	json_writer_value(listing->out, NULL, describe(stream, labels, events));
	listing->listed++;
	/* The catalog's ids count everybody's streams. */
	if (listing->selection->is_scoped)
		g_string_assign(listing->next_cursor, stream->name);
	else
		g_string_printf(listing->next_cursor, "%" PRId64, stream->id);
	return NULL;
}

static struct error *add_streams(Catalog *catalog, struct listing *listing)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	do {
		struct stream_page page = { listing->last_read, listing->selection->from_ns,
					    listing->selection->to_ns, ROWS_AT_ONCE };

		listing->rows = 0;
		TRY(catalog_list_stream_page(transaction, page, add_stream, listing));
		TRY(budget_track(listing->budget, &listing->charged,
				 json_writer_memory(listing->out)));
	} while (listing->rows == ROWS_AT_ONCE && !listing->has_more);
	return NULL;
}

struct error *route_streams(struct service *service, Request *request)
{
	g_autoptr(Selection) selection = NULL;
	uint64_t limit = DEFAULT_LIMIT, cursor = INT64_MAX;

	TRY(parameters_read_selection(request, catalog_now(service->catalog, NULL), &selection));
	TRY(label_keys_settle_for_streams(service->catalog, selection));
	TRY(parameters_read_count(request, "limit", 0, UINT64_MAX, &limit));
	if (!selection->is_scoped)
		TRY(parameters_read_count(request, "cursor", 0, INT64_MAX, &cursor));
	TRY(scope_find_presence(service_query_context(service, request), selection,
				(struct plan_needs){ .runs = true }, NULL));

	g_autoptr(Budget) budget =
		query_context_new_budget(service_query_context(service, request));
	g_autoptr(JsonWriter) out = json_writer_new(NULL, NULL);
	g_autoptr(GString) next_cursor = g_string_new(NULL);
	struct listing listing = { selection,
				   limit,
				   out,
				   budget,
				   .awaited = selection->is_scoped
						      ? request_parameter(request, "cursor")
						      : NULL,
				   .last_read = (int64_t)cursor,
				   .next_cursor = next_cursor };
	json_writer_begin_object(out, NULL, NULL);
	json_writer_begin_array(out, "streams");
	TRY(add_streams(service->catalog, &listing));
	if (listing.awaited)
		return error_new(
			ERROR_USAGE,
			"cursor: its stream is no longer in the selection; start again without it");
	json_writer_end_array(out);
	json_writer_value(out, "next_cursor",
			  listing.has_more ? json_string(next_cursor->str) : NULL);
	json_writer_end_object(out);
	request_reply_json_stream(request, g_steal_pointer(&out));
	return NULL;
}
