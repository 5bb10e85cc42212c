/*
 * A scope is the selector that a token is tied to. Its matchers join each selection of that token,
 * and what they reject is not merely unselected: no answer may tell of it.
 *
 * A scope of streams (hosts and labels) takes a stream wholly or not at all. A scope of tasks
 * shares its streams with others, and so sees only those that presence.h has found its samples in.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/query/selection.h"

/* An ERROR_USAGE or ERROR_LIMIT if the selector cannot be a scope. */
struct error *scope_check(const char *selector);

struct error *selection_add_scope(struct selection *selection, const char *selector);

/* A new selection of all that the scope has, at any time. */
struct selection *selection_of_scope(const struct selection *selection);

/*
 * The stream's described events as the scope may see them, in the same order. The caller owns a
 * reference. The selection must see the stream.
 */
json_t *scope_visible_events(const struct selection *selection, const struct stream_fields *stream);

/* Finds the hosts on which the scope lacks a stream, for scope_has_whole_host(). */
struct error *scope_find_shared_hosts(Catalog *catalog, const struct selection *selection,
				      GHashTable **shared);

/* An agent's status and counters tell of all that runs on its host. */
static inline bool scope_has_whole_host(const struct selection *selection, GHashTable *shared,
					const char *host)
{
	return !selection->scopes_tasks && !g_hash_table_contains(shared, host);
}
