/* Reads the input as a notification, and each label as a host's name. */
#include "collector/api/alertmanager/host_names.h"
#include "collector/api/alertmanager/notification.h"

static const char *const known[] = {
	"web-1", "WEB-1", "db.example.com", "10.0.0.5", "fe80::1", "."
};

struct run {
	GHashTable *hosts;
	HostNames *names;
};

static struct error *find_hosts(void *context, const struct alert *alert)
{
	const struct run *run = context;
	const char *name;
	json_t *value;

	json_object_foreach(alert->labels, name, value) {
		const char *text = alert_label(alert, name);
		const char *host = text ? host_names_find(run->names, text) : NULL;

		g_assert_true(!host || g_hash_table_contains(run->hosts, host));
		if (text && g_hash_table_contains(run->hosts, text))
			g_assert_cmpstr(host, ==, text);
	}
	return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(GHashTable) hosts = g_hash_table_new(g_str_hash, g_str_equal);
	int64_t truncated;

	for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
		g_hash_table_add(hosts, (char *)known[i]);

	g_autoptr(HostNames) names = host_names_new(hosts);
	g_autoptr(Error) err = notification_read((struct span){ data, size }, find_hosts,
						 &(struct run){ hosts, names }, &truncated);
	return 0;
}
