/* Defines the state of a request, which the files of the HTTP server share. */
#pragma once

#include <microhttpd.h>

#include "collector/http/server.h"

struct parameter {
	char *name, *value;
};

struct request {
	struct MHD_Connection *connection;
	const char *method, *path; /* libmicrohttpd's, like the headers */
	GArray *parameters;        /* struct parameter */
	int64_t received_ns, idle_ns;
	int64_t complete_us; /* when its body ended, on the monotonic clock; 0 if refused before */
	DeferredError *deferred_error;
	Ticket *ticket;
	struct watched_socket *socket; /* once it has gone to a worker */
	atomic_bool hung_up;

	const struct route *route;
	GPtrArray *path_parts;
	char **token_hosts; /* see request_token_hosts() */
	char *token_name, *scope;
	bool hide_causes;   /* of internal errors: the client has shown no read token */
	char *peer_address; /* once it has been asked for */

	GByteArray *body;
	int body_fd;
	void *body_reservation; /* of the route's quota, or NULL */
	uint64_t body_received;

	/* Replying and finishing belong to whoever holds the request; see request_defer(). */
	unsigned status; /* 0 until there is a reply */
	char *content_type;
	GBytes *reply_body;
	struct byte_stream stream;
	GByteArray *stream_start; /* what response_read_ahead() has taken from it */
	GPtrArray *reply_headers; /* name, value, name, ... */

	int holders;                /* the worker, and whoever it was deferred to */
	struct error *finish_error; /* what request_finish() was given */
	void (*on_finished)(Request *request);

	HttpServer *server;
	struct MHD_Response *response; /* ready to be queued */
	size_t reply_memory;           /* what that holds until the client has read it */
};

Request *request_new(HttpServer *server, struct MHD_Connection *connection, const char *method,
		     const char *path);
void request_free(Request *request);

void request_refuse_as_stopping(Request *request);

/* Forgets the reply, its headers and the deferred error, so that the handler can run again. */
void request_reset(Request *request);

/* Drops one of the request's holders. The last one calls on_finished. */
void request_drop_holder(Request *request);
