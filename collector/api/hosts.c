/* Handles GET hosts, from the catalog alone: each host's labels, clock and counts of chunks. */
#include "collector/api/handlers.h"

#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/catalog/hosts.h"
#include "collector/catalog/streams.h"
#include "collector/query/events.h"
#include "collector/query/exec/scope_scan.h"
#include "collector/query/label_keys.h"
#include "collector/query/scope.h"
#include "collector/query/warnings.h"
#include "shared/units.h"

struct host_totals {
	int64_t chunks, missing, dropped, streams, open_streams;
};

struct listing {
	const struct selection *selection;
	WarningChecker *checker;
	GHashTable *streams_in_time; /* NULL if the selection has no bounds */
	GHashTable *parsed;          /* JSON by its text: many streams have the same */
	JsonWriter *out;             /* each host is written when it ends, to keep memory small */
	GHashTable *shared_hosts;

	json_t *host; /* the one being summed, or NULL */
	int64_t host_id;
	struct host_totals totals;
};

static json_t *parse_once(struct listing *listing, const char *text)
{
	json_t *value = g_hash_table_lookup(listing->parsed, text);
	if (!value) {
		value = json_loads(text, 0, NULL);
		g_hash_table_insert(listing->parsed, g_strdup(text), value);
	}
	return value;
}

static bool takes_stream(struct listing *listing, const struct host_stream *stream, json_t *labels)
{
	const char *event = listing->selection->event;
	if (listing->streams_in_time &&
	    !g_hash_table_contains(listing->streams_in_time, &stream->id))
		return false;

	struct stream_fields fields = { stream->host.name, stream->name, labels,
					parse_once(listing, stream->events) };
	warning_checker_add_stream(listing->checker, &fields);
	if (!selection_takes_stream(listing->selection, &fields))
		return false;

	g_autoptr(json_t) events = event ? scope_visible_events(listing->selection, &fields) : NULL;
	return !event || events_include(events, event);
}

static json_t *integer_or_null(const int64_t *value)
{
	return value ? json_integer(*value) : json_null();
}

static void begin_host(struct listing *listing, const struct host_stream *stream, json_t *labels)
{
	g_autofree char *last_seen = format_time(stream->last_seen_ns);
	const char *status =
		scope_has_whole_host(listing->selection, listing->shared_hosts, stream->host.name)
			? stream->host.status
			: NULL;
	listing->host_id = stream->host_id;
	listing->totals = (struct host_totals){ 0 };
	listing->host = json_pack("{so sO? ss s{soso} so?}", "name", json_text(stream->host.name),
				  "labels", labels, "last_seen", last_seen, "clock", "offset_ns",
				  integer_or_null(stream->host.clock_offset_ns), "error_ns",
				  integer_or_null(stream->host.clock_error_ns), "status",
				  status ? json_loads(status, 0, NULL) : NULL);
}

static void end_host(struct listing *listing)
{
	json_t *host = g_steal_pointer(&listing->host);
	if (!host)
		return;
	json_object_set_new(host, "chunks", json_integer(listing->totals.chunks));
	json_object_set_new(host, "missing_chunks", json_integer(listing->totals.missing));
	json_object_set_new(host, "dropped_chunks", json_integer(listing->totals.dropped));
	json_object_set_new(host, "streams", json_integer(listing->totals.streams));
	json_object_set_new(host, "open_streams", json_integer(listing->totals.open_streams));
	json_writer_value(listing->out, NULL, host);
}

static struct error *add_stream(void *context, const struct host_stream *stream)
{
	struct listing *listing = context;
	json_t *labels = parse_once(listing, stream->labels);
	if (!takes_stream(listing, stream, labels))
		return NULL;
	if (!listing->host || listing->host_id != stream->host_id) {
		end_host(listing);
		begin_host(listing, stream, labels);
	}
	listing->totals.chunks += stream->chunks;
	listing->totals.dropped += stream->dropped_chunks;
	listing->totals.missing += stream->missing_chunks;
	listing->totals.streams++;
	listing->totals.open_streams += !stream->has_ended;
	return NULL;
}

static struct error *find_streams_in_time(Transaction *transaction,
					  const struct selection *selection, GHashTable **streams)
{
	if (selection->from_ns == INT64_MIN && selection->to_ns == INT64_MAX)
		return NULL;
	*streams = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return catalog_list_stream_ids(transaction, selection->from_ns, selection->to_ns, *streams);
}

static void json_release(void *value)
{
	json_decref(value);
}

struct error *route_hosts(struct service *service, Request *request)
{
	g_autoptr(Selection) selection = NULL;
	TRY(parameters_read_selection(request, catalog_now(service->catalog, NULL), &selection));
	TRY(label_keys_settle_for_streams(service->catalog, selection));
	TRY(scope_find_presence(service_query_context(service, request), selection,
				(struct plan_needs){ 0 }, NULL));
	g_autoptr(GHashTable) shared_hosts = NULL;
	TRY(scope_find_shared_hosts(service->catalog, selection, &shared_hosts));
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(service->catalog, TRANSACTION_READ, &transaction));
	TRY(reply_warnings_add_expiry(request, transaction, selection));
	g_autoptr(GHashTable) streams_in_time = NULL;
	TRY(find_streams_in_time(transaction, selection, &streams_in_time));

	g_autoptr(GHashTable) parsed =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, json_release);
	g_autoptr(JsonWriter) out = json_writer_new(NULL, NULL);
	g_autoptr(WarningChecker) checker = warning_checker_new(selection);
	struct listing listing = { selection, checker, streams_in_time, parsed, out, shared_hosts };
	json_writer_begin_object(out, NULL, NULL);
	json_writer_begin_array(out, "hosts");
	struct error *err = catalog_list_host_streams(transaction, add_stream, &listing);
	end_host(&listing);
	if (err)
		return err;
	json_writer_end_array(out);
	json_writer_end_object(out);

	reply_warnings_add_headers(request, warnings_of_selection(checker));
	request_reply(request, 200, "application/json",
		      json_writer_free_to_bytes(g_steal_pointer(&out)));
	return NULL;
}
