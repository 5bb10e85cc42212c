/*
 * A request, as its handler sees it. Handlers run on worker threads and may block. One either
 * replies or returns an error, which becomes the API's error answer with the status that its code
 * implies.
 */
#pragma once

#include "collector/service.h"
#include "shared/bytes.h"
#include "shared/error.h"
#include "shared/json.h"

typedef struct request Request;
typedef struct error *route_handler(struct service *service, Request *request);

/* These give NULL for what is absent. */
const char *request_argument(const Request *request, const char *name);
const char *request_header(const Request *request, const char *name);

/* Every value of a repeatable argument: borrowed strings, in an array that the caller frees. */
GPtrArray *request_arguments(const Request *request, const char *name);

/* What the route's index-th wildcard matched. */
const char *request_path_part(const Request *request, unsigned index);

struct span request_body(const Request *request);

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
};

void request_reply_stream(Request *request, const struct reply_stream *stream);
