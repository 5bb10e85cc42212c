#include "collector/query/hosts.h"

#include "collector/query/caveats.h"
#include "collector/query/event_key.h"
#include "collector/store/catalog.h"
#include "shared/units.h"

/* A host's streams come together, the newest first. */
static const char streams_sql[] =
	"SELECT h.id, h.name, h.last_seen, h.clock_offset_ns, h.clock_error_ns, h.status,"
	" s.id, s.labels, s.events, s.chunks, s.dropped_chunks, s.highest_sequence, s.last_sequence,"
	" s.name"
	" FROM hosts h JOIN streams s ON s.host = h.id ORDER BY h.name, s.latest_ns DESC, s.id DESC";

enum column {
	HOST_ID,
	HOST_NAME,
	HOST_LAST_SEEN,
	HOST_CLOCK_OFFSET,
	HOST_CLOCK_ERROR,
	HOST_STATUS,
	STREAM_ID,
	STREAM_LABELS,
	STREAM_EVENTS,
	STREAM_CHUNKS,
	STREAM_DROPPED,
	STREAM_HIGHEST,
	STREAM_LAST,
	STREAM_NAME,
};

struct host_totals {
	int64_t chunks, missing, dropped, streams, open_streams;
};

struct listing {
	const struct selection *selection;
	Slips *slips;
	GHashTable *streams_in_time; /* NULL if the selection has no bounds */
	GHashTable *parsed;          /* JSON by its text: many streams have the same */
	GByteArray *out;             /* each host is written when it ends, to keep memory small */
	unsigned written;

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

static bool has_event(json_t *events, const char *name)
{
	g_autoptr(GArray) keys = event_keys_of_json(events, name);
	g_autofree char *wanted = event_canonical_name(name);
	for (unsigned i = 0; i < keys->len; i++)
		if (g_strcmp0(event_key_at(keys, i)->key, wanted) == 0)
			return true;
	return false;
}

static bool takes_stream(struct listing *listing, const struct sql_value *row, json_t *labels)
{
	const char *event = listing->selection->event;
	if (listing->streams_in_time &&
	    !g_hash_table_contains(listing->streams_in_time, &row[STREAM_ID].integer))
		return false;
	g_autoptr(json_t) matched =
		stream_labels_for(listing->selection, labels, row[STREAM_NAME].text);
	slips_see_stream(listing->slips, row[HOST_NAME].text, matched);
	if (event && !has_event(parse_once(listing, row[STREAM_EVENTS].text), event))
		return false;
	return selection_takes_stream(listing->selection, row[HOST_NAME].text, matched);
}

static json_t *integer_or_null(const struct sql_value *value)
{
	return value->type == SQL_TYPE_NULL ? json_null() : json_integer(value->integer);
}

static void begin_host(struct listing *listing, const struct sql_value *row, json_t *labels)
{
	g_autofree char *last_seen = format_time(row[HOST_LAST_SEEN].integer);
	const char *status = row[HOST_STATUS].text;
	listing->host_id = row[HOST_ID].integer;
	listing->totals = (struct host_totals){ 0 };
	listing->host = json_pack("{so sO? ss s{soso} so?}", "name", json_text(row[HOST_NAME].text),
				  "labels", labels, "last_seen", last_seen, "clock", "offset_ns",
				  integer_or_null(&row[HOST_CLOCK_OFFSET]), "error_ns",
				  integer_or_null(&row[HOST_CLOCK_ERROR]), "status",
				  status ? json_loads(status, 0, NULL) : NULL);
}

static void put_text(GByteArray *out, const char *text)
{
	put_bytes(out, text, strlen(text));
}

static void end_host(struct listing *listing)
{
	g_autoptr(json_t) host = g_steal_pointer(&listing->host);
	if (!host)
		return;
	json_object_set_new(host, "chunks", json_integer(listing->totals.chunks));
	json_object_set_new(host, "missing_chunks", json_integer(listing->totals.missing));
	json_object_set_new(host, "dropped_chunks", json_integer(listing->totals.dropped));
	json_object_set_new(host, "streams", json_integer(listing->totals.streams));
	json_object_set_new(host, "open_streams", json_integer(listing->totals.open_streams));

	g_autofree char *text = json_dumps(host, JSON_COMPACT);
	put_text(listing->out, listing->written++ ? "," : "");
	put_text(listing->out, text);
}

static struct error *add_stream(void *context, const struct sql_value *row)
{
	struct listing *listing = context;
	json_t *labels = parse_once(listing, row[STREAM_LABELS].text);
	if (!takes_stream(listing, row, labels))
		return NULL;
	if (!listing->host || listing->host_id != row[HOST_ID].integer) {
		end_host(listing);
		begin_host(listing, row, labels);
	}
	int64_t known = row[STREAM_CHUNKS].integer + row[STREAM_DROPPED].integer;
	listing->totals.chunks += row[STREAM_CHUNKS].integer;
	listing->totals.dropped += row[STREAM_DROPPED].integer;
	listing->totals.missing += row[STREAM_HIGHEST].integer + 1 - known;
	listing->totals.streams++;
	listing->totals.open_streams += row[STREAM_LAST].type == SQL_TYPE_NULL;
	return NULL;
}

static struct error *note_stream(void *streams, const struct sql_value *row)
{
	g_hash_table_add(streams, g_memdup2(&row[0].integer, sizeof(row[0].integer)));
	return NULL;
}

static struct error *find_streams_in_time(Transaction *transaction,
					  const struct selection *selection, GHashTable **streams)
{
	if (selection->from_ns == INT64_MIN && selection->to_ns == INT64_MAX)
		return NULL;
	*streams = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return transaction_run(
		transaction,
		"SELECT id FROM streams WHERE EXISTS (SELECT 1 FROM runs"
		" WHERE stream = streams.id AND end_ns >= $1 AND start_ns < $2) UNION"
		" SELECT stream FROM tombstones WHERE end_ns >= $1 AND start_ns < $2",
		SQL_ARGS(SQL_INT(selection->from_ns), SQL_INT(selection->to_ns)), note_stream,
		*streams);
}

static void json_release(void *value)
{
	json_decref(value);
}

struct error *route_hosts(struct service *service, Request *request)
{
	g_autoptr(Selection) selection = NULL;
	TRY(selection_from_request(request, catalog_now(service->catalog, NULL), &selection));
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(service->catalog, TRANSACTION_READ, &transaction));
	TRY(expiry_add_to_headers(transaction, selection, request));
	g_autoptr(GHashTable) streams_in_time = NULL;
	TRY(find_streams_in_time(transaction, selection, &streams_in_time));

	g_autoptr(GHashTable) parsed =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, json_release);
	g_autoptr(GByteArray) out = g_byte_array_new();
	g_autoptr(Slips) slips = slips_new(selection);
	struct listing listing = { selection, slips, streams_in_time, parsed, out };
	put_text(out, "{\"hosts\":[");
	struct error *err =
		transaction_run(transaction, streams_sql, SQL_NO_ARGS, add_stream, &listing);
	end_host(&listing);
	if (err)
		return err;
	put_text(out, "]}\n");

	g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
	slips_describe(slips, warnings);
	warnings_add_to_headers(warnings, request);
	request_reply(request, 200, "application/json",
		      g_byte_array_free_to_bytes(g_steal_pointer(&out)));
	return NULL;
}
