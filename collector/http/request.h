/*
 * Lets a handler read its HTTP request and reply to it. Handlers run on worker threads and may
 * block. A handler either replies or returns an error, which the server turns into an error reply
 * with the status that the error's code implies.
 */
#pragma once

#include "collector/store/query_queue.h"
#include "shared/byte_stream.h"
#include "shared/deferred_error.h"
#include "shared/error.h"
#include "shared/json_writer.h"

/* The context of all handlers. Whoever starts the server defines it; the server only passes it. */
struct service;

typedef struct request Request;
typedef struct error *route_handler(struct service *service, Request *request);

/* Both return NULL if there is none. A query parameter with an empty value counts as absent. */
const char *request_parameter(const Request *request, const char *name);
const char *request_header(const Request *request, const char *name);

/* Every value of a repeatable parameter: borrowed strings, in an array that the caller frees. */
GPtrArray *request_parameters(const Request *request, const char *name);

/* What the route's index-th wildcard matched. */
const char *request_path_part(const Request *request, unsigned index);

struct span request_body(const Request *request);

/*
 * The body of a ROUTE_UPLOAD is in an unlinked file instead, which the request closes. The file's
 * position is unspecified.
 */
int request_body_fd(const Request *request);

/* What the route's body_quota has reserved for that file. */
void *request_body_reservation(const Request *request);

/* When the request's headers arrived, on the clock of struct http_api. */
int64_t request_received_ns(const Request *request);

/* How long the connection had been idle before this request. */
int64_t request_idle_ns(const Request *request);

/* The host patterns that the request's token is tied to (NULL-ended), or NULL if it is not tied. */
const char *const *request_token_hosts(const Request *request);
bool request_token_allows_host(const Request *request, const char *host);

/* The address of the connection's other end, without its port. */
const char *request_peer_address(Request *request);

/* Names the request's token without giving it away. NULL if the collector has no --tokens. */
const char *request_token_name(const Request *request);

/* The selector that the request's token is tied to, or NULL if it may see everything. */
const char *request_scope(const Request *request);

/* Borrowed. Once it is set, it replaces the reply, or aborts a streamed one. */
DeferredError *request_deferred_error(const Request *request);

/*
 * Borrowed, and NULL unless the route is a ROUTE_QUERY or a ROUTE_ADMIN. A handler that makes
 * budgets with it, or whose answer exceeds 128 KiB, may be called again, so it must change nothing.
 */
Ticket *request_ticket(const Request *request);

/* An error reply drops the headers that were added before it. */
void request_add_reply_header(Request *request, const char *name, const char *value);

/* Both take the body. */
void request_reply(Request *request, unsigned status, const char *content_type, GBytes *body);
void request_reply_json(Request *request, unsigned status, json_t *body);

/* Replaces any reply with an error reply, for a status that no error code implies. */
void request_refuse(Request *request, unsigned status, const char *code, const char *format, ...)
	G_GNUC_PRINTF(4, 5);

/* Replies with a 429, which asks the client to try again. */
#define request_refuse_as_busy(request, ...) request_refuse(request, 429, "busy", __VA_ARGS__)

/* Replaces any reply with the one that a handler's error would get. Takes err. */
void request_fail(Request *request, struct error *err);

/*
 * Takes the stream, and reads it on worker threads. An error in it cuts the connection, so that no
 * client takes a part for the whole.
 */
void request_reply_stream(Request *request, const struct byte_stream *stream);

/* Takes writer, and streams its finished document. */
void request_reply_json_stream(Request *request, JsonWriter *writer);

/*
 * Lets a handler return NULL without a reply. Any thread then replies, or has an error, and calls
 * request_finish(), which takes err. The handler must not touch a request that it has passed on.
 */
void request_defer(Request *request);
void request_finish(Request *request, struct error *err);
