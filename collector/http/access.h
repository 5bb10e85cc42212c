/* Who may make which request. Thread-safe. */
#pragma once

#include "collector/http/request.h"

struct access_options {
	const char *tokens_path;          /* NULL lets everybody in */
	bool on_loopback;                 /* without tokens, the Host header is then checked */
	const char *const *allowed_hosts; /* in it, beside loopback's names; NULL-ended, or NULL */
};

typedef struct access Access;

/* What options points to outlives the access. */
struct error *access_open(const struct access_options *options, Access **access);
void access_free(Access *access);

/* Reads the tokens again. On failure the old ones stay. */
struct error *access_reload(Access *access);

/* Refuses the request with a 401 or 403, whatever else was wrong with it, or lets it pass. */
void access_check(Access *access, Request *request);
