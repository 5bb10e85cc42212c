/* The table of routes, and finding a request's place in it. */
#pragma once

#include "collector/http/request.h"
#include "collector/http/tokens.h"

/* Where Grafana's Pyroscope data source calls. */
#define CONNECT_PREFIX "/querier.v1.QuerierService/"

/* Who may call a route, and which threads run it. */
enum route_kind {
	ROUTE_INSTANT, /* anyone; on the network thread, so it must not block */
	ROUTE_PUBLIC,  /* anyone; so nothing that takes a token waits behind it */
	ROUTE_QUERY,   /* the role read */
	ROUTE_SCRAPE,  /* the role read; waits behind no query, as overload is what it is to show */
	ROUTE_INGEST,  /* the role ingest; quick, because acknowledgements wait behind it */
	ROUTE_UPLOAD,  /* the role ingest; may be slow; the body is in request_body_fd() */
};

enum {
	ROUTE_DEFAULT_MAX_BODY = 64 << 10
};

struct route {
	const char *method; /* GET also serves HEAD; NULL ends the table */
	const char *path;   /* "*" is any one segment, and a last "**" is all the rest */
	route_handler *handler;
	enum route_kind kind;
	/*
	 * Its query parameters, between spaces; those that end in "..." may be repeated. Routes
	 * that anyone may call ignore other parameters, and the rest refuse them.
	 */
	const char *parameters;
	uint64_t max_body; /* 0 for the default */
};

extern const struct route route_table[];

bool route_is_open(const struct route *route);

/* For a route that is not open to anyone. */
enum role route_role(const struct route *route);

/* The words of its parameters, for g_strfreev(), and a word without its "...", for g_free(). */
char **route_parameters(const struct route *route);
char *route_parameter_name(const char *word);

/* Sets the request's route and path parts, or refuses it with a 404, 405 or 400. */
void router_resolve(const struct route *routes, Request *request);
