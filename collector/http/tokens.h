/* Parses a --tokens file, and looks up the roles and hosts that a token grants. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

enum role {
	ROLE_INGEST = 1 << 0,
	ROLE_READ = 1 << 1,
	ROLE_ADMIN = 1 << 2,
	ROLE_CONTROL = 1 << 3,
};

const char *role_name(enum role role);

typedef struct grant {
	unsigned roles;
	char **hosts; /* patterns of the hosts that it may ingest for, or NULL for all */
	char *name;
	char *scope; /* see request_scope() */
} Grant;

typedef struct tokens Tokens;

/* Lines of "[NAME:] ROLE[,ROLE] TOKEN [HOST...] [{SELECTOR}]". Errors name the line, and never
 * quote it. */
struct error *tokens_parse(struct span text, Tokens **tokens);
struct error *tokens_load(const char *path, Tokens **tokens);
void tokens_free(Tokens *tokens);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tokens, tokens_free)

/* NULL for an unknown token. The time that it takes tells nothing about the known ones. */
const struct grant *tokens_find(const Tokens *tokens, const char *token);
