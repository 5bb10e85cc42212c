/* Tells which hosts a burst is for: those that its order names, within its token's scope. */
#pragma once

#include "collector/catalog/bursts.h"
#include "collector/query/selection.h"

typedef struct target Target;

/* scope is the selector of the token that orders, or "". */
struct error *target_new(const BurstSpec *spec, const char *scope, Target **target);
void target_free(Target *target);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Target, target_free)

/* Whether it has a matcher of pods, which only target_choose_hosts() can test. */
bool target_reads_pods(const Target *target);

/*
 * chosen has the hosts whose pods it takes. If it is NULL, any pods will do. A regular
 * expression that exceeds its limits on this host does not take it. Thread-safe.
 */
bool target_takes(const Target *target, const char *host, json_t *labels, GHashTable *chosen);

/*
 * Adds the live hosts that it takes to hosts, a set that frees its names. agents has the OrdersPoll
 * of more live hosts, or is NULL. It is an ERROR_USAGE if a matcher cannot choose hosts.
 */
struct error *target_choose_hosts(const Target *target, Catalog *catalog, const GPtrArray *agents,
				  GHashTable *hosts);

/* Whether these patterns are all whole names, which the scope takes whatever their labels. */
bool scope_covers_hosts(const char *scope, const GPtrArray *patterns);

static inline GHashTable *host_set_new(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}
