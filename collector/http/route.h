/* Defines the entries of a route table, and matches a request against such a table. */
#pragma once

#include "collector/http/request.h"
#include "collector/http/tokens.h"

/* Who may call a route, and which threads run it. */
enum route_kind {
	ROUTE_INSTANT, /* anyone; runs on the network thread, so it must not block */
	ROUTE_PUBLIC,  /* anyone; has its own threads, so it delays no request with a token */
	ROUTE_QUERY,   /* the role read */
	ROUTE_SCRAPE,  /* the role read; has its own threads, so it answers under query overload */
	ROUTE_INGEST,  /* the role ingest; must be quick, because acknowledgements wait behind it */
	ROUTE_UPLOAD,  /* the role ingest; may be slow; the body is in request_body_fd() */
	ROUTE_ADMIN,   /* the role admin; without tokens, only a client on the same machine */
	ROUTE_CONTROL, /* the role control, or without tokens a local client; waits for no query */
};

/* What a route that needs a token does for one that has a scope; see request_scope(). */
enum route_scoping {
	SCOPE_REFUSED, /* it answers 403, and its handler does not run */
	SCOPE_APPLIED, /* its handler shows and changes nothing outside the scope */
};

enum {
	ROUTE_DEFAULT_MAX_BODY = 64 << 10
};

/* Accounts for the disk space of a body before the server writes it. */
struct body_quota {
	/*
	 * Grows *reservation, which starts as NULL, to size bytes, or else replies with an error.
	 * It runs on the network thread, so it must not block.
	 */
	void (*reserve)(struct service *service, Request *request, uint64_t size,
			void **reservation);
	GDestroyNotify release;
};

struct route {
	const char *method; /* GET also serves HEAD; NULL ends the table */
	const char *path;   /* "*" is any one segment, and a last "**" is all the rest */
	route_handler *handler;
	enum route_kind kind;
	/*
	 * The query parameters, separated by spaces; those that end in "..." may be repeated.
	 * Routes that need no token ignore other parameters, and the rest refuse them.
	 */
	const char *parameters;
	enum route_scoping scoping;
	uint64_t max_body;              /* 0 for the default */
	const struct body_quota *quota; /* of a ROUTE_UPLOAD, or NULL */
	unsigned other_roles;           /* that will do as well as its kind's */
	bool long_poll;                 /* the handler calls request_hold(), and must not block */
};

bool route_needs_token(const struct route *route);

/* The role that the token must have. */
enum role route_role(const struct route *route);

/* Splits route->parameters into words. The caller frees them with g_strfreev(). */
char **route_parameters(const struct route *route);

/* Returns such a word without its "...". The caller frees it. */
char *route_parameter_name(const char *word);

/* Sets the request's route and path parts, or refuses it with a 404, 405 or 400. */
void route_resolve(const struct route *routes, Request *request);
