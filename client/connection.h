/* Sends requests to one collector's API with libcurl, and turns failures into errors. */
#pragma once

#include "client/flags.h"
#include "shared/bytes.h"
#include "shared/json.h"

typedef struct connection Connection;

struct error *connection_new(const struct flags *flags, Connection **connection);
void connection_free(Connection *connection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Connection, connection_free)

/* The collector's URL for messages, without any password. */
const char *connection_address(const Connection *connection);

struct receiver {
	struct error *(*take)(void *context, struct span piece); /* only of a good answer */
	bool (*gives_up)(void *context); /* asked about every second; may be NULL */
	void *context;
};

/* uri is a route of the API with its parameters. The collector's 400 is an ERROR_USAGE. */
struct error *connection_get(Connection *connection, const char *uri,
			     const struct receiver *receiver);

/* The same, but appends the answer to body. receiver's take is not used; it may be NULL. */
struct error *connection_get_whole(Connection *connection, const char *uri,
				   const struct receiver *receiver, GString *body);

/* For a route whose answer is a JSON object that has key. method is GET or DELETE. */
struct error *connection_ask(Connection *connection, const char *method, const char *uri,
			     const char *key, json_t **answer);

/* The same for a POST of body. */
struct error *connection_post(Connection *connection, const char *uri, json_t *body,
			      const char *key, json_t **answer);

/* From now on, a request goes on after a signal that interrupt_defer() has deferred. */
void connection_outlast_interrupt(Connection *connection);

/* When the collector sent its latest answer, in Unix seconds by its own clock. */
int64_t connection_answer_time(const Connection *connection);

/* Logs the warnings in the latest answer's headers, which serve formats with no field for them. */
void connection_log_warnings(const Connection *connection);
