/* Authorizes requests: by token, or without tokens by the Host and Origin headers. Thread-safe. */
#pragma once

#include "collector/http/request.h"

struct access_options {
	const char *tokens_path;          /* NULL lets everybody in */
	bool on_loopback;                 /* without tokens, the Host header is then checked */
	const char *const *allowed_hosts; /* more names for Host; NULL-ended, or NULL */
};

typedef struct access Access;

/* Whatever the options point to must outlive the Access. */
struct error *access_open(const struct access_options *options, Access **access);
void access_free(Access *access);

/* Reads the tokens again. On failure the old ones stay. */
struct error *access_reload(Access *access);

/* Refuses an unauthorized request with a 401 or 403, which replaces any earlier error reply. */
void access_check(Access *access, Request *request);
