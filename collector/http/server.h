/*
 * The HTTP server: network threads do the I/O, and pools of workers run the handlers. The
 * caller supplies the routes.
 */
#pragma once

#include "collector/http/listener.h"
#include "collector/http/long_polls.h"
#include "collector/http/route.h"

/* All that the server knows of the API that it serves. Only routes is required. */
struct http_api {
	const struct route *routes;
	/* Reads the clock of request_received_ns(), on the network thread. */
	int64_t (*now_ns)(struct service *service);
	/* Returns an error's body for a path of another protocol, or NULL for the usual body. */
	json_t *(*error_body)(const char *path, unsigned status, const char *message);
	/* Ends the message that refuses an oversized URL. */
	const char *long_url_advice;
};

/* Whatever the options point to must outlive the server. */
struct server_options {
	struct listen_address address;
	const struct http_api *api;
	const char *scratch_directory;
	const char *tokens_path;
	const char *const *allowed_hosts;
	const char *certificate_path, *key_path; /* both, or neither */
	unsigned max_connections;
	int64_t client_timeout_ns;
};

typedef struct http_server HttpServer;

/* Reads the tokens and the certificate, and binds the port. Clients wait for server_start(). */
struct error *server_open(const struct server_options *options, HttpServer **server);

/* Each ROUTE_QUERY takes its turn in queue, which must outlive the server. */
struct error *server_start(HttpServer *server, struct service *service, QueryQueue *queue);

/* Lets running handlers answer, refuses waiting ones, aborts streams, and closes connections. */
void server_free(HttpServer *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpServer, server_free)

/* Borrowed. */
LongPolls *server_long_polls(const HttpServer *server);

/* "http://127.0.0.1:7171". The caller frees it. */
char *server_url(const HttpServer *server);

/* Reads the tokens and the certificate again, and logs the outcome. */
void server_reload(HttpServer *server);
