/* The HTTP server: one thread for the network, and workers for the handlers. */
#pragma once

#include "collector/http/listener.h"
#include "collector/http/routes.h"

/* What these point to outlives the server. */
struct server_options {
	struct listen_address address;
	const struct route *routes;
	const char *scratch_directory;
	const char *tokens_path;
	const char *const *allowed_hosts;
	const char *certificate_path, *key_path; /* both, or neither */
	unsigned max_connections;
	int64_t client_timeout_ns;
};

typedef struct http_server HttpServer;

/* Reads the tokens and the certificate, and takes the port. Clients wait until it starts. */
struct error *server_open(const struct server_options *options, HttpServer **server);
struct error *server_start(HttpServer *server, struct service *service);

/* Answers the requests that are with a handler, and cuts downloads. */
void server_free(HttpServer *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpServer, server_free)

/* "http://127.0.0.1:7171". The caller frees it. */
char *server_url(const HttpServer *server);

/* Reads the tokens and the certificate again, and logs the outcome. */
void server_reload(HttpServer *server);
