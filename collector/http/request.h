/*
 * A request, as its handler sees it. Handlers run on worker threads and may block. One either
 * replies or returns an error, which becomes the API's error answer with the status that its code
 * implies.
 */
#pragma once

#include "collector/http/veto.h"
#include "collector/service.h"
#include "shared/bytes.h"
#include "shared/error.h"
#include "shared/json.h"

typedef struct request Request;
typedef struct error *route_handler(struct service *service, Request *request);

/* These give NULL for what is absent. An argument with an empty value is absent. */
const char *request_argument(const Request *request, const char *name);
const char *request_header(const Request *request, const char *name);

/* Every value of a repeatable argument: borrowed strings, in an array that the caller frees. */
GPtrArray *request_arguments(const Request *request, const char *name);

/* What the route's index-th wildcard matched. */
const char *request_path_part(const Request *request, unsigned index);

struct span request_body(const Request *request);

/*
 * Where the route table asks for it, the body is in an unlinked file instead, which the request
 * closes. Its position is unspecified.
 */
int request_body_fd(const Request *request);

/* The fleet time at which the request's headers arrived. */
int64_t request_received_ns(const Request *request);

/* How long its connection had been quiet before it. */
int64_t request_pause_ns(const Request *request);

/* ERROR_DENIED if the request's token is tied to other hosts than this one. */
struct error *request_check_host(const Request *request, const char *host);

/* Borrowed. It also covers a streamed reply. */
Veto *request_veto(const Request *request);

/* An error answer carries none of these. */
void request_add_reply_header(Request *request, const char *name, const char *value);

/* Both take the body. */
void request_reply(Request *request, unsigned status, const char *content_type, GBytes *body);
void request_reply_json(Request *request, unsigned status, json_t *body);

struct reply_stream {
	const char *content_type;
	const char *file_name; /* offered as a download, unless NULL */
	/*
	 * Appends the next piece, of roughly 64 KiB to 1 MiB, on a worker thread. Appending nothing
	 * ends the answer. An error cuts the connection, so that no client takes a part for the
	 * whole.
	 */
	struct error *(*next)(void *context, GByteArray *out);
	void (*release)(void *context);
	void *context;
	uint64_t size; /* of all pieces together, or 0 if that is not known */
};

void request_reply_stream(Request *request, const struct reply_stream *stream);

/*
 * Lets a handler return NULL without a reply. Any thread then replies, or has an error, and calls
 * request_finish(), which takes err. The handler must not touch a request that it has passed on.
 */
void request_defer(Request *request);
void request_finish(Request *request, struct error *err);
