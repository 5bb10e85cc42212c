/* The inside of a request, for the files of the HTTP server. */
#pragma once

#include <microhttpd.h>

#include "collector/http/request.h"
#include "collector/http/routes.h"

struct argument {
	char *name, *value;
};

struct request {
	struct MHD_Connection *connection;
	const char *method, *path; /* libmicrohttpd's, like the headers */
	GArray *arguments;         /* struct argument */
	int64_t received_ns, pause_ns;
	int64_t complete_us; /* when its body ended, on the monotonic clock; 0 if refused before */
	Veto *veto;

	const struct route *route;
	GPtrArray *path_parts;
	char **bound_hosts; /* the patterns that its token is tied to, or NULL */
	bool from_stranger; /* on an open route, without the token that reading takes */

	GByteArray *body;
	int body_fd;
	struct reservation *body_room; /* of that file, or NULL */
	uint64_t body_received;

	/* Replying and finishing belong to whoever holds the request; see request_defer(). */
	unsigned status; /* 0 until there is a reply */
	char *content_type;
	GBytes *reply_body;
	struct reply_stream stream;
	GPtrArray *reply_headers; /* name, value, name, ... */

	int holders;         /* the worker, and whoever it was deferred to */
	struct error *fault; /* what request_finish() was given */
	void (*on_finished)(Request *request);

	struct http_server *server;
	struct MHD_Response *response; /* ready to be queued */
	size_t reply_memory;           /* what that holds until the client has read it */
};

Request *request_new(struct MHD_Connection *connection, const char *method, const char *path);
void request_free(Request *request);

/* Both replace any reply with the API's error answer. request_fail() takes err. */
void request_refuse(Request *request, unsigned status, const char *code, const char *format, ...)
	G_GNUC_PRINTF(4, 5);
void request_fail(Request *request, struct error *err);

/* A 429 that asks the client to come back. */
#define request_refuse_as_busy(request, ...)                                                       \
	request_refuse(request, MHD_HTTP_TOO_MANY_REQUESTS, "busy", __VA_ARGS__)

/* Drops one of the request's holders. The last one calls on_finished. */
void request_let_go(Request *request);
