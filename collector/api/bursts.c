/* Handles POST bursts, DELETE bursts/ID, GET bursts and GET bursts/ID. */
#include "collector/api/bursts.h"

#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/bursts/host_filter.h"
#include "collector/bursts/progress.h"

enum {
	DEFAULT_LIMIT = 100,
	READ_AT_ONCE = 100,
};

struct burst_caller burst_caller_of(Request *request)
{
	return (struct burst_caller){ request_token_name(request), request_peer_address(request),
				      request_scope(request) };
}

/* One request's view of the record of bursts. */
typedef struct view {
	Selection *selection;
	const char *scope; /* of its token, or "" */
	HostFilter *filter;
	ProgressReader reader;
} View;

static void view_clear(View *view)
{
	progress_reader_clear(&view->reader);
	transaction_free(view->reader.transaction);
	host_filter_free(view->filter);
	selection_free(view->selection);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(View, view_clear)

static struct error *view_open(struct service *service, Request *request, View *view)
{
	view->reader.now_ns = catalog_now(service->catalog, NULL);
	view->scope = request_scope(request) ?: "";
	TRY(parameters_read_selection(request, view->reader.now_ns, &view->selection));
	/* A scope of tasks sees only its own bursts, whose hosts were chosen within it. */
	view->selection->seeks_presence = true;
	TRY(host_filter_new(service->bursts, view->selection, &view->filter));
	view->reader.filter = view->filter;
	return transaction_begin(service->catalog, TRANSACTION_READ, &view->reader.transaction);
}

/* Whether the burst was ordered within the view's scope, so that none of its words are another's.
 */
static bool view_owns(const View *view, const StoredBurst *burst)
{
	return !*view->scope || g_str_equal(view->scope, burst->scope);
}

static struct error *read_progress(View *view, const StoredBurst *burst, struct progress *progress,
				   GArray *hosts)
{
	if (view->filter)
		host_filter_want_whole_hosts(view->filter, !view_owns(view, burst));
	return progress_read(&view->reader, burst, progress, hosts);
}

static json_t *time_or_null(int64_t ns)
{
	g_autofree char *text = ns && ns != BURST_NO_END ? format_time(ns) : NULL;
	return text ? json_string(text) : json_null();
}

static json_t *text_or_null(const char *text)
{
	return text ? json_text(text) : json_null();
}

static void add_act(json_t *object, const char *verb, const struct burst_act *act, bool shows_who)
{
	g_autofree char *at = g_strconcat(verb, "_at", NULL);
	g_autofree char *by = g_strconcat(verb, "_by", NULL);
	g_autofree char *from = g_strconcat(verb, "_from", NULL);

	json_object_set_new(object, at, time_or_null(act->time_ns));
	json_object_set_new(object, by, text_or_null(shows_who ? act->token_name : NULL));
	json_object_set_new(object, from, text_or_null(shows_who ? act->address : NULL));
}

static json_t *burst_to_json(const View *view, const StoredBurst *burst,
			     const struct progress *progress)
{
	bool is_own = view_owns(view, burst);
	json_t *object =
		json_pack("{ss ss so so}", "id", burst->id, "state",
			  progress_state(progress, burst, view->reader.now_ns), "start",
			  time_or_null(burst->start_ns), "end", time_or_null(burst->end_ns));

	json_object_update_new(object, burst_spec_to_json(burst->spec));
	if (!is_own)
		json_object_update_new(object, json_pack("{s[] sn sn}", "host", "match", "note"));
	add_act(object, "ordered", &burst->ordered, is_own);
	add_act(object, "cancelled", &burst->cancelled, is_own);
	json_object_set_new(object, "counts", progress_counts_to_json(progress));
	return object;
}

static void write_host(JsonWriter *out, const struct host_progress *host)
{
	json_writer_value(out, NULL,
			  json_pack("{so ss so so? so so}", "host", json_text(host->host), "state",
				    order_state_name(host->state), "reason",
				    text_or_null(host->reason), "groups",
				    host->groups ? json_loads(host->groups, 0, NULL) : NULL,
				    "started", time_or_null(host->started_ns), "ended",
				    time_or_null(host->ended_ns)));
}

/* body may be NULL. To a token, a burst outside its scope does not exist. */
static struct error *describe_burst(struct service *service, Request *request, const char *id,
				    GBytes **body)
{
	g_auto(View) view = { 0 };
	g_autoptr(StoredBurst) burst = NULL;
	g_autoptr(GArray) hosts = host_progress_array_new();
	struct progress progress = { 0 };

	TRY(burst_id_check(id));
	TRY(view_open(service, request, &view));
	TRY(catalog_find_burst(view.reader.transaction, id, &burst));
	if (burst)
		TRY(read_progress(&view, burst, &progress, hosts));
	if (!burst || (!progress.host_count && !view_owns(&view, burst)))
		return error_new(ERROR_NOT_FOUND, "there is no burst %s", id);
	if (!body)
		return NULL;

	JsonWriter *out = json_writer_new(NULL, NULL);
	json_writer_begin_object(out, NULL, burst_to_json(&view, burst, &progress));
	json_writer_begin_array(out, "hosts");
	for (unsigned i = 0; i < hosts->len; i++)
		write_host(out, &g_array_index(hosts, struct host_progress, i));
	json_writer_end_array(out);
	json_writer_end_object(out);
	*body = json_writer_free_to_bytes(out);
	return NULL;
}

static struct error *reply_with_burst(struct service *service, Request *request, const char *id,
				      unsigned status)
{
	GBytes *body = NULL;

	TRY(describe_burst(service, request, id, &body));
	request_reply(request, status, "application/json", body);
	return NULL;
}

struct error *route_order_burst(struct service *service, Request *request)
{
	const struct burst_caller caller = burst_caller_of(request);
	g_autoptr(BurstSpec) spec = NULL;
	struct burst_outcome outcome;

	TRY(burst_spec_parse(request_body(request), &spec));
	TRY(bursts_order(service->bursts, spec, NULL, &caller, &outcome));
	return error_wrap(reply_with_burst(service, request, outcome.id, 201),
			  "burst %s has been ordered, but cannot be shown", outcome.id);
}

struct error *route_cancel_burst(struct service *service, Request *request)
{
	const struct burst_caller caller = burst_caller_of(request);
	const char *id = request_path_part(request, 0);
	struct burst_outcome outcome;

	if (caller.scope)
		TRY(describe_burst(service, request, id, NULL));
	TRY(bursts_cancel(service->bursts, id, &caller, &outcome));
	return reply_with_burst(service, request, id, 200);
}

struct error *route_burst(struct service *service, Request *request)
{
	return reply_with_burst(service, request, request_path_part(request, 0), 200);
}

struct listing {
	View *view;
	bool asks_for_hosts; /* the request itself has host or match */
	uint64_t room;
	JsonWriter *out;
};

static struct error *list_burst(struct listing *listing, const StoredBurst *burst)
{
	struct progress progress;

	TRY(read_progress(listing->view, burst, &progress, NULL));
	if (!progress.host_count && (listing->asks_for_hosts || !view_owns(listing->view, burst)))
		return NULL;
	json_writer_value(listing->out, NULL, burst_to_json(listing->view, burst, &progress));
	listing->room--;
	return NULL;
}

static struct error *list_bursts(struct listing *listing)
{
	const Selection *selection = listing->view->selection;

	for (int64_t before_row = INT64_MAX; listing->room;) {
		g_autoptr(GPtrArray) bursts = stored_bursts_new();

		TRY(catalog_list_bursts(listing->view->reader.transaction, selection->from_ns,
					selection->to_ns, before_row, READ_AT_ONCE, bursts));
		for (unsigned i = 0; i < bursts->len && listing->room; i++)
			TRY(list_burst(listing, bursts->pdata[i]));
		if (bursts->len < READ_AT_ONCE)
			break;
		before_row = ((StoredBurst *)bursts->pdata[bursts->len - 1])->row;
	}
	return NULL;
}

struct error *route_bursts(struct service *service, Request *request)
{
	g_auto(View) view = { 0 };
	g_autoptr(JsonWriter) out = json_writer_new(NULL, NULL);
	uint64_t limit = DEFAULT_LIMIT;

	TRY(parameters_read_count(request, "limit", 0, UINT64_MAX, &limit));
	TRY(view_open(service, request, &view));
	json_writer_begin_object(out, NULL, NULL);
	json_writer_begin_array(out, "bursts");
	TRY(list_bursts(&(struct listing){
		&view, request_parameter(request, "host") || request_parameter(request, "match"),
		limit ?: UINT64_MAX, out }));
	json_writer_end_array(out);
	json_writer_end_object(out);
	request_reply(request, 200, "application/json",
		      json_writer_free_to_bytes(g_steal_pointer(&out)));
	return NULL;
}
