#include "collector/api/alertmanager/host_names.h"

#include <arpa/inet.h>
#include <stdbool.h>
#include <string.h>

enum {
	VALUE_MAX_SIZE = 2048, /* of a URL; a longer value names no host */
};

/* In both tables, a key that several hosts have has the value NULL. */
struct host_names {
	GHashTable *exact;
	GHashTable *by_name;       /* in the normal form */
	GHashTable *by_short_name; /* each start of that which ends before a dot */
};

/* An address has many spellings, and one of them is inet_ntop()'s. NULL for a name. */
static char *normal_address(const char *text)
{
	static const int families[] = { AF_INET, AF_INET6 };
	g_autofree char *without_zone = g_strndup(text, strcspn(text, "%"));
	char spelling[INET6_ADDRSTRLEN];
	struct in6_addr address;

	for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
		if (inet_pton(families[i], without_zone, &address) == 1)
			return g_strdup(
				inet_ntop(families[i], &address, spelling, sizeof(spelling)));
	}
	return NULL;
}

static char *normal_name(const char *text, bool *is_address)
{
	char *name = normal_address(text);

	*is_address = name != NULL;
	return name ?: g_ascii_strdown(text, (gssize)strlen(text) - g_str_has_suffix(text, "."));
}

/* Takes key. */
static void add_key(GHashTable *table, char *key, char *host)
{
	g_hash_table_insert(table, key, g_hash_table_contains(table, key) ? NULL : host);
}

static void add_host(void *host, void *unused, void *context)
{
	HostNames *names = context;
	bool is_address;
	char *name = normal_name(host, &is_address);

	for (const char *dot = strchr(name, '.'); dot && !is_address; dot = strchr(dot + 1, '.'))
		add_key(names->by_short_name, g_strndup(name, dot - name), host);
	add_key(names->by_name, name, host);
}

HostNames *host_names_new(GHashTable *hosts)
{
	HostNames *names = g_new(HostNames, 1);

	*names = (HostNames){ hosts, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
			      g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) };
	g_hash_table_foreach(hosts, add_host, names);
	return names;
}

void host_names_free(HostNames *names)
{
	g_hash_table_unref(names->by_name);
	g_hash_table_unref(names->by_short_name);
	g_free(names);
}

/* The host of "NAME:PORT", of "[ADDRESS]:PORT", or of a URL, as the instance of a probe is. */
static char *host_part(const char *value)
{
	g_autofree char *host = NULL;

	if (strstr(value, "://") &&
	    g_uri_split(value, G_URI_FLAGS_PARSE_RELAXED | G_URI_FLAGS_ENCODED, NULL, NULL, &host,
			NULL, NULL, NULL, NULL, NULL) &&
	    host)
		return g_steal_pointer(&host);
	if (*value == '[' && strchr(value, ']'))
		return g_strndup(value + 1, strcspn(value + 1, "]"));

	/* With more colons and no brackets, it is an address alone. */
	const char *colon = strchr(value, ':');
	if (colon && !colon[1 + strspn(colon + 1, G_CSET_DIGITS)])
		return g_strndup(value, colon - value);
	return g_strdup(value);
}

static const char *find_exactly(const HostNames *names, const char *text)
{
	void *host = NULL;

	g_hash_table_lookup_extended(names->exact, text, &host, NULL);
	return host;
}

/* Names in two domains are of two hosts, so one name must be the start of the other. */
static const char *find_by_name(const HostNames *names, const char *text)
{
	bool is_address;
	g_autofree char *name = normal_name(text, &is_address);
	void *host = NULL;

	if (g_hash_table_lookup_extended(names->by_name, name, NULL, &host) || is_address ||
	    g_hash_table_lookup_extended(names->by_short_name, name, NULL, &host))
		return host;
	for (char *dot; (dot = strrchr(name, '.'));) {
		*dot = '\0';
		if (g_hash_table_lookup_extended(names->by_name, name, NULL, &host))
			break;
	}
	return host;
}

const char *host_names_find(const HostNames *names, const char *value)
{
	if (strlen(value) > VALUE_MAX_SIZE)
		return NULL;

	g_autofree char *part = host_part(value);
	return find_exactly(names, value) ?: find_exactly(names, part) ?: find_by_name(names, part);
}
