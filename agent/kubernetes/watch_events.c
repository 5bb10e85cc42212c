#include "agent/kubernetes/watch_events.h"

#include "shared/log.h"
#include "shared/printable.h"

/* The server then begins with an ADDED event for each pod that its cache holds. */
#define FROM_PRESENT_STATE "0"

enum {
	VERSION_MAX_SIZE = 128,
	MESSAGE_MAX_SIZE = 400,
	LINE_KEPT_SIZE = 64 << 10, /* a larger buffer is freed after its line */
	HTTP_UNAUTHORIZED = 401,
	HTTP_FORBIDDEN = 403,
	HTTP_GONE = 410,
};

struct watch_events {
	PodTable *table;
	GByteArray *line;
	bool line_too_long;
	char *version; /* all up to it has been read. NULL while the present state is being read. */
	bool heard;    /* any event of this request */
	bool warned;
	bool old_etcd; /* the present state cannot be had together with bookmarks */
};

WatchEvents *watch_events_new(PodTable *table)
{
	WatchEvents *events = g_new0(WatchEvents, 1);
	events->table = table;
	events->line = g_byte_array_new();
	return events;
}

void watch_events_free(WatchEvents *events)
{
	if (!events)
		return;
	g_byte_array_unref(events->line);
	g_free(events->version);
	g_free(events);
}

static void clear_line(WatchEvents *events)
{
	if (events->line->len > LINE_KEPT_SIZE) {
		g_byte_array_unref(events->line);
		events->line = g_byte_array_new();
	}
	g_byte_array_set_size(events->line, 0);
	events->line_too_long = false;
}

const char *watch_events_begin(WatchEvents *events)
{
	clear_line(events);
	events->heard = false;
	if (!events->version)
		pod_table_begin_sync(events->table);
	return events->version ?: FROM_PRESENT_STATE;
}

bool watch_events_want_bookmarks(const WatchEvents *events)
{
	return events->version || !events->old_etcd;
}

void watch_events_time_out(WatchEvents *events)
{
	if (!events->version)
		pod_table_end_sync(events->table);
	/* After etcd is restored from a backup, a version lies ahead, and its watch stays silent.
	 */
	if (!events->heard)
		g_clear_pointer(&events->version, g_free);
}

static const char *advice_for(long code)
{
	if (code == HTTP_UNAUTHORIZED)
		return " (the token is missing, has expired or is another cluster's: "
		       "see --kubernetes-token-file)";
	if (code == HTTP_FORBIDDEN)
		return " (bind the agent's service account to a ClusterRole with the verb watch on "
		       "pods, or give --kubernetes no)";
	return "";
}

/* Whether another request can avoid the refusal. */
static bool adapt(WatchEvents *events, long code, const char *message)
{
	if (events->version &&
	    (code == HTTP_GONE || strstr(message, "Too large resource version"))) {
		g_clear_pointer(&events->version, g_free);
		return true;
	}
	/*
	 * With the feature WatchList, the server owes a bookmark right after the present state. It
	 * refuses the request if its etcd is too old to tell when that is.
	 */
	if (!events->old_etcd && strstr(message, "RequestWatchProgress")) {
		events->old_etcd = true;
		return true;
	}
	return false;
}

struct error *watch_events_refuse(WatchEvents *events, long code, json_t *status)
{
	const char *text = json_string_value(json_object_get(status, "message"))
				   ?: "not the answer of a Kubernetes API server";
	g_autofree char *message =
		printable_text(text, (gssize)strnlen(text, MESSAGE_MAX_SIZE), ' ');
	struct error *err =
		error_new(adapt(events, code, text) ? ERROR_CONFLICT : ERROR_UNAVAILABLE,
			  "HTTP %ld: %s%s", code, message, advice_for(code));
	if (*advice_for(code))
		err->code = ERROR_DENIED;
	return err;
}

/* Takes err, which may be NULL. One pod must not cost the names of all others. */
static void omit(WatchEvents *events, struct error *err)
{
	if (!err)
		return;
	pod_table_count_omitted(events->table);
	if (events->warned)
		error_free(err);
	else
		log_as_warning(error_wrap(err, "a pod from the Kubernetes API stays unnamed"));
	events->warned = true;
}

static struct error *take_pod(WatchEvents *events, json_t *object, bool deleted,
			      const struct pod_arrival *arrival)
{
	g_auto(PodObject) pod = { 0 };
	TRY(pod_object_read(object, &pod));
	/* A deleted pod comes in its last state, which may have news. */
	struct error *err =
		pod.is_mere_claim ? NULL : pod_table_update(events->table, &pod, arrival);
	if (deleted)
		pod_table_remove(events->table, &pod);
	return error_wrap(err, "%s/%s", pod.entry.namespace, pod.entry.name);
}

/*
 * The events of the present state come in no order of versions, so no request can resume among
 * them. They are all ADDED, and so any other event shows that they are over.
 */
static void advance(WatchEvents *events, json_t *object, bool added)
{
	const char *version = json_string_value(
		json_object_get(json_object_get(object, "metadata"), "resourceVersion"));
	if ((added && !events->version) || !version || !*version ||
	    strlen(version) > VERSION_MAX_SIZE)
		return;
	if (!events->version)
		pod_table_end_sync(events->table);
	g_free(events->version);
	events->version = g_strdup(version);
}

static struct error *no_watch(void)
{
	return error_new(ERROR_INVALID, "its answer is no watch of a Kubernetes API server");
}

static struct error *take_event(WatchEvents *events, json_t *event,
				const struct pod_arrival *arrival)
{
	const char *type = json_string_value(json_object_get(event, "type"));
	json_t *object = json_object_get(event, "object");
	if (!type || !json_is_object(object))
		return no_watch();
	if (g_str_equal(type, "ERROR")) {
		double code = json_number_value(json_object_get(object, "code"));
		return watch_events_refuse(events, (long)CLAMP(code, 0, 999), object);
	}

	bool added = g_str_equal(type, "ADDED"), deleted = g_str_equal(type, "DELETED");
	if (added || deleted || g_str_equal(type, "MODIFIED"))
		omit(events, take_pod(events, object, deleted, arrival));
	else if (!g_str_equal(type, "BOOKMARK"))
		return NULL;
	events->heard = true;
	advance(events, object, added);
	return NULL;
}

static struct error *take_line(WatchEvents *events, const struct pod_arrival *arrival)
{
	const GByteArray *line = events->line;
	if (events->line_too_long) {
		omit(events, error_new(ERROR_LIMIT, "it is larger than %d MiB",
				       WATCH_EVENT_MAX_SIZE >> 20));
		return NULL;
	}
	if (line->len == 0)
		return NULL;

	/* An annotation or a variable of the pod may hold a NUL. */
	json_error_t json_error;
	g_autoptr(json_t) event = json_loadb((const char *)line->data, line->len,
					     JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &json_error);
	if (event)
		return take_event(events, event, arrival);
	/* The parser's own message would quote the pod. */
	omit(events, error_new(ERROR_INVALID, "its JSON is wrong at byte %d", json_error.position));
	return NULL;
}

struct error *watch_events_read(WatchEvents *events, struct span bytes,
				const struct pod_arrival *arrival)
{
	while (bytes.size) {
		const uint8_t *end = memchr(bytes.data, '\n', bytes.size);
		size_t size = end ? (size_t)(end - bytes.data) : bytes.size;
		if (size && !events->line->len && !events->line_too_long && bytes.data[0] != '{')
			return no_watch();
		events->line_too_long |= events->line->len + size > WATCH_EVENT_MAX_SIZE;
		if (!events->line_too_long)
			put_bytes(events->line, bytes.data, size);
		if (!end)
			break;
		struct error *err = take_line(events, arrival);
		clear_line(events);
		TRY(err);
		bytes = (struct span){ end + 1, bytes.size - size - 1 };
	}
	return NULL;
}
