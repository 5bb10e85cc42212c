#include "collector/api/alertmanager/pod_hosts.h"

#include "collector/catalog/pods.h"
#include "collector/query/selection.h"
#include "shared/sample_keys.h"
#include "shared/units.h"

/* An agent lists a living pod far more often than this. */
#define LISTED_WITHIN_NS (30 * NS_PER_MINUTE)

struct placement {
	const char *host;
	int64_t last_ns; /* when any pod of the name was last listed */
};

struct pod_hosts {
	GHashTable *hosts;
	Selection *scope;
	GHashTable *by_pod; /* struct placement, only of the pods that alerts name */
};

static char *key_of(const char *namespace, const char *name)
{
	return namespace && name ? g_strconcat(namespace, "/", name, NULL) : NULL;
}

static char *key_of_alert(const struct alert *alert)
{
	return key_of(alert_label(alert, "namespace"), alert_label(alert, "pod"));
}

static struct error *want_pod(void *context, const struct alert *alert)
{
	PodHosts *pods = context;
	char *key = key_of_alert(alert);

	if (key)
		g_hash_table_insert(pods->by_pod, key, g_new0(struct placement, 1));
	return NULL;
}

/* NULL for a key of pods whose value the row lacks. */
static const char *value_of(const struct pod_row *pod, const char *key)
{
	switch (sample_key_find(key, KEY_OF_TASK)) {
	case SAMPLE_KEY_NAMESPACE:
		return pod->namespace;
	case SAMPLE_KEY_POD_NAME:
		return pod->name;
	case SAMPLE_KEY_WORKLOAD:
		return pod->workload;
	default:
		return NULL;
	}
}

/* A token must not learn where the pods of others run, so in doubt a pod is not its own. */
static bool scope_takes(const Selection *scope, const struct pod_row *pod)
{
	for (unsigned i = 0; i < scope->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(scope, i);
		const char *value = value_of(pod, matcher->name);

		if (key_reads_pods(matcher->name) &&
		    !(value && matcher_takes(scope, matcher, value)))
			return false;
	}
	return !deferred_error_is_set(scope->deferred_error);
}

/* A pod of a StatefulSet keeps its name when it moves, so a later one replaces an earlier. */
static struct error *place_pod(void *context, const struct pod_row *pod, int64_t first_ns,
			       int64_t last_ns)
{
	PodHosts *pods = context;
	g_autofree char *key = key_of(pod->namespace, pod->name);
	struct placement *placement = g_hash_table_lookup(pods->by_pod, key);
	void *host = NULL;

	if (!placement || !scope_takes(pods->scope, pod) ||
	    !g_hash_table_lookup_extended(pods->hosts, pod->host, &host, NULL))
		return NULL;
	placement->host = first_ns >= placement->last_ns || placement->host == host ? host : NULL;
	placement->last_ns = MAX(placement->last_ns, last_ns);
	return NULL;
}

struct error *pod_hosts_read(const struct pod_hosts_search *search, PodHosts **out)
{
	g_autoptr(PodHosts) pods = g_new(PodHosts, 1);
	g_autoptr(Transaction) transaction = NULL;
	int64_t truncated;

	*pods = (PodHosts){ search->hosts, selection_new(),
			    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free) };
	if (search->scope)
		TRY(selection_add_match(pods->scope, search->scope));
	TRY(notification_read(search->body, want_pod, pods, &truncated));
	TRY(transaction_begin(search->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_recent_pods(transaction, search->now_ns - LISTED_WITHIN_NS, place_pod,
				     pods));
	*out = g_steal_pointer(&pods);
	return NULL;
}

void pod_hosts_free(PodHosts *pods)
{
	selection_free(pods->scope);
	g_hash_table_unref(pods->by_pod);
	g_free(pods);
}

const char *pod_hosts_find(const PodHosts *pods, const struct alert *alert)
{
	g_autofree char *key = key_of_alert(alert);
	const struct placement *placement = key ? g_hash_table_lookup(pods->by_pod, key) : NULL;

	return placement ? placement->host : NULL;
}
