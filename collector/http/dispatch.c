/*
 * Takes a request through its steps: the headers are checked, the body is received, a worker runs
 * the handler, and the network thread sends the reply.
 */
#include "collector/http/request_private.h"
#include "collector/http/response.h"
#include "collector/http/server_private.h"

enum {
	WAITING_SCRAPES_MAX = 256,
	STATUS_CLIENT_CLOSED_REQUEST = 499, /* as in nginx */
	SMALL_ANSWER_SIZE = 16 << 10,
	SLOWEST_BODY_BYTES_PER_SECOND = 1024,
	/* What a URL may take of a connection's memory, in which each parameter has an entry. */
	URL_MAX_SIZE = 20 << 10,
	PARAMETER_ENTRY_SIZE = 64,
};

/* Limits the memory of replies that clients have not read yet, which no handler accounts for. */
static const unsigned unsent_max_mib[POOL_COUNT] = {
	[POOL_QUERY] = 256, [POOL_SCRAPE] = 32,  [POOL_PUBLIC] = 64,
	[POOL_POLL] = 64,   [POOL_CONTROL] = 64,
};

static enum pool pool_of(const struct route *route)
{
	static const enum pool pools[] = {
		[ROUTE_INSTANT] = POOL_PUBLIC, [ROUTE_PUBLIC] = POOL_PUBLIC,
		[ROUTE_QUERY] = POOL_QUERY,    [ROUTE_SCRAPE] = POOL_SCRAPE,
		[ROUTE_INGEST] = POOL_INGEST,  [ROUTE_UPLOAD] = POOL_UPLOAD,
		[ROUTE_ADMIN] = POOL_QUERY,    [ROUTE_CONTROL] = POOL_CONTROL,
	};
	return route->long_poll ? POOL_POLL : pools[route->kind];
}

static struct client *client_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
		->socket_context;
}

static enum MHD_Result send_reply(HttpServer *server, Request *request)
{
	client_of(request->connection)->socket.deadline_us = NO_DEADLINE;
	if (!request->response)
		response_prepare(server->workers, request);
	request_stats_count(server->stats, request);
	return MHD_queue_response(request->connection, request->status, request->response);
}

/*
 * libmicrohttpd 0.9.75 sends no answer at all if the parameters overflow the connection's memory.
 * It parses them from this buffer next, so those of an oversized URL are cut off here.
 */
void *dispatch_url(void *data, const char *url, struct MHD_Connection *connection)
{
	size_t size = strlen(url);
	char *query = strchr(url, '?');
	for (const char *parameter = query; parameter; parameter = strchr(parameter + 1, '&'))
		size += PARAMETER_ENTRY_SIZE;
	client_of(connection)->url_too_long = size > URL_MAX_SIZE;
	/* A NUL would cut the path short, to the name of something else. No name has a \1. */
	char *nul = strstr(url, "%00");
	if (nul && (!query || nul < query))
		nul[2] = '1';
	if (size > URL_MAX_SIZE && query && query[1])
		query[1] = '\0';
	return NULL;
}

static void admit(HttpServer *server, Request *request)
{
	if (!client_of(request->connection)->admitted) {
		request_refuse_as_busy(request,
				       "the collector is at its limit of %u connections;"
				       " see --max-connections",
				       server->connections.max);
		request_add_reply_header(request, "Connection", "close");
		return;
	}
	if (client_of(request->connection)->url_too_long)
		request_refuse(
			request, MHD_HTTP_URI_TOO_LONG, "limit",
			"the URL is over the limit of %d bytes, with %d for each parameter%s",
			URL_MAX_SIZE, PARAMETER_ENTRY_SIZE,
			server->options.api->long_url_advice ?: "");
	if (!request->status)
		route_resolve(server->options.api->routes, request);
	access_check(server->access, request);
	if (!request->status)
		connections_classify(server, client_of(request->connection), request);
	if (!request->status)
		body_begin(&server->bodies, request);
}

static enum MHD_Result take_headers(HttpServer *server, Request *request)
{
	struct client *client = client_of(request->connection);
	int64_t now_us = g_get_monotonic_time();
	client->socket.deadline_us = now_us + server_timeout_us(server);
	client->socket.awaits_request = true;
	request->idle_ns = (now_us - client->idle_since_us) * 1000;
	if (server->options.api->now_ns)
		request->received_ns = server->options.api->now_ns(server->service);
	admit(server, request);

	/* A reply at this point closes the connection, so it is sent early only to skip a body. */
	if (!request->status || !body_is_expected(request))
		return MHD_YES;
	client->lingers = true;
	return send_reply(server, request);
}

/* Each byte extends the deadline, to at most one time-out from now. */
static enum MHD_Result take_body(HttpServer *server, Request *request, struct span data)
{
	struct watched_socket *socket = &client_of(request->connection)->socket;
	int64_t earned_us = (int64_t)data.size * G_USEC_PER_SEC / SLOWEST_BODY_BYTES_PER_SECOND;
	int64_t latest_us = g_get_monotonic_time() + server_timeout_us(server);
	socket->deadline_us = MIN(socket->deadline_us + earned_us, latest_us);
	return body_append(&server->bodies, request, data) ? MHD_YES : MHD_NO;
}

/* Small answers always pass, so that no stalled reader can fail a probe or an acknowledgement. */
static void refuse_if_too_much_is_unread(HttpServer *server, Request *request, enum pool pool)
{
	bool is_small = !request->stream.next &&
			(!request->reply_body ||
			 g_bytes_get_size(request->reply_body) <= SMALL_ANSWER_SIZE);
	if (!is_small && unsent_max_mib[pool] &&
	    server->unsent_memory[pool] >> 20 >= unsent_max_mib[pool])
		request_refuse_as_busy(request,
				       "the answers that clients have yet to read are at"
				       " their limit of %u MiB",
				       unsent_max_mib[pool]);
}

static void finish_on_worker(Request *request)
{
	HttpServer *server = request->server;
	enum pool pool = pool_of(request->route);
	if (request->ticket)
		watchdog_unwatch_hangup(server->watchdog, request->socket);
	if (request->finish_error)
		request_fail(request, g_steal_pointer(&request->finish_error));
	refuse_if_too_much_is_unread(server, request, pool);
	response_prepare(server->workers, request);
	server->unsent_memory[pool] += request->reply_memory;
	body_release(&server->bodies, request);
	workers_resume(server->workers, request->connection);
}

static void call_handler(Request *request)
{
	struct error *err = request->route->handler(request->server->service, request);
	if (err)
		request_fail(request, err);
}

static void run_on_worker(void *data)
{
	Request *request = data;
	if (workers_are_stopping(request->server->workers))
		request_refuse_as_stopping(request);
	else
		call_handler(request);
	request_drop_holder(request);
}

static void refuse_as_cancelled(Request *request)
{
	if (request->hung_up)
		request_refuse(request, STATUS_CLIENT_CLOSED_REQUEST, "cancelled",
			       "the query was stopped, because the client closed its connection");
	else
		request_refuse_as_stopping(request);
}

/* False if the query has to start again. */
static bool answer_query(Request *request)
{
	struct error *err = request->route->handler(request->server->service, request)
				    ?: response_read_ahead(request);
	if (ticket_is_interrupted(request->ticket)) {
		error_free(err);
		return false;
	}
	if (err)
		request_fail(request, err);
	return ticket_finish(request->ticket, (int64_t)response_memory(request));
}

static void enqueue_query(Request *request)
{
	if (ticket_enqueue(request->ticket))
		return;
	request_refuse_as_busy(request, "the waiting queries are at their limit of %d",
			       LANE_WAITING_MAX);
	request_drop_holder(request);
}

static void run_query_on_worker(void *data)
{
	Request *request = data;
	if (ticket_is_cancelled(request->ticket)) {
		refuse_as_cancelled(request);
	} else if (!answer_query(request)) {
		request_reset(request);
		enqueue_query(request);
		return;
	}
	request_drop_holder(request);
}

static void start_query(void *data)
{
	Request *request = data;
	workers_run(request->server->workers, POOL_QUERY, run_query_on_worker, request);
}

static void cancel_query(void *data)
{
	Request *request = data;
	request->hung_up = true;
	ticket_cancel(request->ticket);
}

static void begin_query(HttpServer *server, Request *request, const char *version)
{
	const struct hangup_watch watch = { cancel_query, request,
					    g_str_equal(version, MHD_HTTP_VERSION_1_1) };
	request->ticket = ticket_new(server->queue, start_query, request);
	watchdog_watch_hangup(server->watchdog, request->socket, &watch);
	enqueue_query(request);
}

static enum MHD_Result run_route(HttpServer *server, Request *request, const char *version)
{
	enum pool pool = pool_of(request->route);
	request->complete_us = g_get_monotonic_time();
	if (request->route->kind == ROUTE_INSTANT) {
		call_handler(request);
	} else if (pool == POOL_SCRAPE &&
		   workers_backlog(server->workers, pool) >= WAITING_SCRAPES_MAX) {
		request_refuse_as_busy(request, "the waiting scrapes are at their limit of %d",
				       WAITING_SCRAPES_MAX);
	} else if (!workers_suspend(server->workers, request->connection)) {
		request_refuse_as_stopping(request);
	} else {
		request->socket = &client_of(request->connection)->socket;
		request->socket->deadline_us = NO_DEADLINE;
		request->on_finished = finish_on_worker;
		g_atomic_int_inc(&server->unsent_replies);
		if (pool == POOL_QUERY)
			begin_query(server, request, version);
		else
			workers_run(server->workers, pool, run_on_worker, request);
		return MHD_YES;
	}
	return send_reply(server, request);
}

enum MHD_Result dispatch_step(void *data, struct MHD_Connection *connection, const char *path,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **slot)
{
	HttpServer *server = data;
	if (!*slot) {
		*slot = request_new(server, connection, method, path);
		return take_headers(server, *slot);
	}
	Request *request = *slot;
	if (*upload_size) {
		struct span part = { (const uint8_t *)upload, *upload_size };
		*upload_size = 0;
		return take_body(server, request, part);
	}
	return request->status ? send_reply(server, request) : run_route(server, request, version);
}

void dispatch_end(void *data, struct MHD_Connection *connection, void **slot,
		  enum MHD_RequestTerminationCode reason)
{
	HttpServer *server = data;
	Request *request = g_steal_pointer(slot);
	if (!request)
		return;
	struct client *client = client_of(connection);
	client->idle_since_us = g_get_monotonic_time();
	client->socket.awaits_request = false;
	client->socket.deadline_us =
		client->idle_since_us + IDLE_TIMEOUTS * server_timeout_us(server);
	if (request->on_finished) {
		server->unsent_memory[pool_of(request->route)] -= request->reply_memory;
		g_atomic_int_add(&server->unsent_replies, -1);
	}
	body_release(&server->bodies, request);
	request_free(request);
}
