#include "collector/http/server.h"

#include <sys/ioctl.h>

#include "collector/http/server_private.h"
#include "collector/http/tls.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/units.h"

#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

enum {
	/* The buffer for a request's URL and headers, which every open connection has. */
	CONNECTION_MEMORY = 24 << 10,
	/* So many connections are accepted beyond the limits, only to be answered with 429. */
	SPARE_CONNECTIONS = 64,
	LAST_REPLIES_WAIT_MS = 1000,
};

static struct error *load_certificate(const struct server_options *options)
{
	return options->certificate_path ? tls_load(options->certificate_path, options->key_path)
					 : NULL;
}

struct error *server_open(const struct server_options *options, HttpServer **server)
{
	g_autoptr(HttpServer) opened = g_new0(HttpServer, 1);
	opened->options = *options;
	opened->listener = -1;
	opened->bodies.directory = options->scratch_directory;
	g_mutex_init(&opened->connections.lock);
	opened->workers = workers_new();
	opened->watchdog = watchdog_new();
	opened->long_polls = long_polls_new();
	opened->stats = request_stats_new();

	const struct access_options access = {
		.tokens_path = options->tokens_path,
		.on_loopback = listen_address_is_loopback(&options->address),
		.allowed_hosts = options->allowed_hosts,
	};
	TRY(access_open(&access, &opened->access));
	TRY(load_certificate(options));
	TRY(listener_open(&opened->options.address, &opened->listener));
	connections_set_limits(&opened->connections, options->max_connections);
	*server = g_steal_pointer(&opened);
	return NULL;
}

static struct client *client_new(HttpServer *server, struct MHD_Connection *connection)
{
	struct client *client = g_new0(struct client, 1);
	client->socket.fd =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	client->loop = daemon_loop_current();
	client->idle_since_us = g_get_monotonic_time();
	client->socket.deadline_us = client->idle_since_us + server_timeout_us(server);
	client->socket.awaits_request = true;
	client->socket.encrypted =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
	connections_add(server, client);
	watchdog_add(server->watchdog, &client->socket);
	return client;
}

/* libmicrohttpd closes the socket only after this. */
static void client_free(HttpServer *server, struct client *client)
{
	watchdog_remove(server->watchdog, &client->socket);
	int unread = 0;
	ioctl(client->socket.fd, FIONREAD, &unread);
	if (client->lingers || unread)
		watchdog_linger(server->watchdog, client->socket.fd);
	connections_remove(server, client);
	daemon_loop_wake(client->loop);
	g_free(client);
}

static void on_connection(void *data, struct MHD_Connection *connection, void **slot,
			  enum MHD_ConnectionNotificationCode event)
{
	HttpServer *server = data;

	network_threads_count(server->threads, event == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1);
	if (event == MHD_CONNECTION_NOTIFY_STARTED)
		*slot = client_new(server, connection);
	else
		client_free(server, *slot);
}

static struct MHD_Daemon *start_daemon(void *data, int listener, unsigned max_connections)
{
	HttpServer *server = data;
	const struct server_options *options = &server->options;
	struct MHD_OptionItem tls[] = {
		{ MHD_OPTION_HTTPS_CERT_CALLBACK, 0, (void *)tls_provide_certificate },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES },
		{ MHD_OPTION_END },
	};
	struct MHD_OptionItem plain[] = { { MHD_OPTION_END } };
	int64_t idle_seconds = IDLE_TIMEOUTS * options->client_timeout_ns / NS_PER_SECOND;
	unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME |
			 (options->certificate_path ? MHD_USE_TLS : 0);

	/* clang-format off */
	return MHD_start_daemon(flags, 0, NULL, NULL, dispatch_step, server,
		MHD_OPTION_LISTEN_SOCKET, listener,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
		MHD_OPTION_URI_LOG_CALLBACK, dispatch_url, server,
		MHD_OPTION_NOTIFY_COMPLETED, dispatch_end, server,
		MHD_OPTION_CONNECTION_LIMIT, max_connections,
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
		MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)idle_seconds,
		MHD_OPTION_ARRAY, options->certificate_path ? tls : plain,
		MHD_OPTION_END);
	/* clang-format on */
}

struct error *server_start(HttpServer *server, struct service *service, QueryQueue *queue)
{
	server->service = service;
	server->queue = queue;
	return network_threads_start(server->listener,
				     server->connections.total_max + SPARE_CONNECTIONS,
				     start_daemon, server, &server->threads);
}

void server_free(HttpServer *server)
{
	if (!server)
		return;
	if (server->queue)
		query_queue_stop(server->queue);
	long_polls_stop(server->long_polls);
	workers_stop(server->workers);
	for (int ms = 0; ms < LAST_REPLIES_WAIT_MS && g_atomic_int_get(&server->unsent_replies);
	     ms++)
		g_usleep(G_TIME_SPAN_MILLISECOND);
	network_threads_free(server->threads);
	fd_close(server->listener);
	workers_free(server->workers);
	long_polls_free(server->long_polls);
	watchdog_free(server->watchdog);
	request_stats_free(server->stats);
	access_free(server->access);
	tls_unload();
	g_mutex_clear(&server->connections.lock);
	g_free(server);
}

LongPolls *server_long_polls(const HttpServer *server)
{
	return server->long_polls;
}

char *server_url(const HttpServer *server)
{
	g_autofree char *address = listen_address_text(&server->options.address);
	return g_strconcat(server->options.certificate_path ? "https://" : "http://", address,
			   NULL);
}

static void log_reload(const char *what, struct error *err)
{
	if (err)
		log_as_warning(error_wrap(err, "keeping the old %s", what));
	else
		log_info("reloaded the %s", what);
}

void server_reload(HttpServer *server)
{
	if (server->options.tokens_path)
		log_reload("tokens", access_reload(server->access));
	if (server->options.certificate_path)
		log_reload("certificate", load_certificate(&server->options));
}
