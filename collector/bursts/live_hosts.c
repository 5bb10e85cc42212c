#include "collector/bursts/live_hosts.h"

static const struct liveness liveness = {
	.open_slack_ns = 30 * NS_PER_SECOND,
	.ended_slack_ns = 5 * NS_PER_SECOND,
};

struct reading {
	GHashTable *hosts;
	GHashTable *parsed; /* labels by their text: many streams have the same */
};

static void release_json(void *value)
{
	json_decref(value);
}

static GHashTable *json_table_new(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, release_json);
}

static struct error *add_stream(void *context, const char *host, const char *text)
{
	struct reading *reading = context;
	json_t *labels = g_hash_table_lookup(reading->parsed, text);
	json_t *streams = g_hash_table_lookup(reading->hosts, host);

	if (!labels) {
		labels = json_loads(text, 0, NULL);
		g_hash_table_insert(reading->parsed, g_strdup(text), labels);
	}
	if (!streams) {
		streams = json_array();
		g_hash_table_insert(reading->hosts, g_strdup(host), streams);
	}
	json_array_append(streams, labels);
	return NULL;
}

struct error *live_hosts_read(Transaction *transaction, int64_t now_ns, GHashTable **hosts)
{
	g_autoptr(GHashTable) found = json_table_new();
	g_autoptr(GHashTable) parsed = json_table_new();

	TRY(catalog_list_live_streams(transaction, now_ns, &liveness, add_stream,
				      &(struct reading){ found, parsed }));
	*hosts = g_steal_pointer(&found);
	return NULL;
}
