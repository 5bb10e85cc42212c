/*
 * The record of bursts says which hosts have had theirs, so nothing else is stored. A new burst's
 * key names the alert's previous burst. Of two collectors that have read the same record, only one
 * can thus order; the other reads again.
 */
#include "collector/api/alertmanager/alert_bursts.h"

#include "collector/bursts/target.h"
#include "shared/printable.h"

enum {
	ALERT_NAME_MAX_SIZE = 256,
	READ_AT_ONCE = 200,
	ATTEMPTS_MAX = 8,
};

/* All firing alerts of one name. */
struct firing {
	char *note;
	GHashTable *since_ns; /* by each host that still needs its burst */
	int64_t earliest_ns;
	char previous[BURST_ID_SIZE + 1]; /* its latest burst, or "" */
};

struct alert_bursts {
	Bursts *bursts;
	const BurstSpec *settings;
	const struct burst_caller *caller;
	json_t *groups;
	GHashTable *by_note; /* struct firing */
};

static void firing_free(void *data)
{
	struct firing *firing = data;

	g_free(firing->note);
	g_hash_table_unref(firing->since_ns);
	g_free(firing);
}

AlertBursts *alert_bursts_new(Bursts *bursts, const BurstSpec *settings,
			      const struct burst_caller *caller)
{
	AlertBursts *alerts = g_new(AlertBursts, 1);

	*alerts =
		(AlertBursts){ bursts, settings, caller, burst_groups_to_json(settings->groups),
			       g_hash_table_new_full(g_str_hash, g_str_equal, NULL, firing_free) };
	return alerts;
}

void alert_bursts_free(AlertBursts *alerts)
{
	json_decref(alerts->groups);
	g_hash_table_unref(alerts->by_note);
	g_free(alerts);
}

struct error *alert_bursts_add(AlertBursts *alerts, const char *alert_name, const char *host,
			       int64_t since_ns)
{
	g_autofree char *name =
		printable_text(alert_name, (gssize)strnlen(alert_name, ALERT_NAME_MAX_SIZE), ' ');
	g_autofree char *note = g_strconcat("alert ", name, NULL);
	struct firing *firing = g_hash_table_lookup(alerts->by_note, note);

	if (!firing && g_hash_table_size(alerts->by_note) == ORDERS_MAX)
		return error_new(ERROR_LIMIT,
				 "the alerts have more names than the limit of %d running bursts;"
				 " add alertname to the route's group_by",
				 ORDERS_MAX);
	if (!firing) {
		firing = g_new(struct firing, 1);
		*firing = (struct firing){
			g_steal_pointer(&note),
			g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free), INT64_MAX
		};
		g_hash_table_insert(alerts->by_note, firing->note, firing);
	}

	const int64_t *known_ns = g_hash_table_lookup(firing->since_ns, host);
	if (!known_ns || *known_ns < since_ns)
		g_hash_table_insert(firing->since_ns, (char *)host,
				    g_memdup2(&since_ns, sizeof(since_ns)));
	firing->earliest_ns = MIN(firing->earliest_ns, since_ns);
	return NULL;
}

/* Two receivers may ask for different things on one alert, and each gets its burst. */
static struct firing *firing_of(const AlertBursts *alerts, const StoredBurst *burst)
{
	struct firing *firing = g_hash_table_lookup(alerts->by_note, burst->spec->note ?: "");

	if (!firing || burst->spec->duration_ns != alerts->settings->duration_ns ||
	    !g_str_equal(burst->scope, alerts->caller->scope ?: ""))
		return NULL;

	g_autoptr(json_t) groups = burst_groups_to_json(burst->spec->groups);
	return json_equal(groups, alerts->groups) ? firing : NULL;
}

struct served {
	GHashTable *hosts;
	int64_t end_ns;
};

static gboolean is_served(void *host, void *since_ns, void *context)
{
	const struct served *served = context;

	return *(const int64_t *)since_ns < served->end_ns &&
	       g_hash_table_contains(served->hosts, host);
}

static struct error *count_burst(Transaction *transaction, struct firing *firing,
				 const StoredBurst *burst)
{
	g_autoptr(GHashTable) hosts = host_set_new();

	if (!*firing->previous)
		g_strlcpy(firing->previous, burst->id, sizeof(firing->previous));
	if (burst->end_ns <= firing->earliest_ns || !g_hash_table_size(firing->since_ns))
		return NULL;
	TRY(catalog_list_chosen_hosts(transaction, burst->row, hosts));
	g_hash_table_foreach_remove(firing->since_ns, is_served,
				    &(struct served){ hosts, burst->end_ns });
	return NULL;
}

static void forget_previous(void *note, void *firing, void *unused)
{
	*((struct firing *)firing)->previous = '\0';
}

static gboolean lacks_burst(void *note, void *firing, void *unused)
{
	return g_hash_table_size(((struct firing *)firing)->since_ns) > 0;
}

/* Drops the hosts that have had their burst, and finds each alert's previous one. */
static struct error *read_record(AlertBursts *alerts)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t before_row = INT64_MAX;

	g_hash_table_foreach(alerts->by_note, forget_previous, NULL);
	TRY(transaction_begin(alerts->bursts->catalog, TRANSACTION_READ, &transaction));
	while (g_hash_table_find(alerts->by_note, lacks_burst, NULL)) {
		g_autoptr(GPtrArray) bursts = stored_bursts_new();

		TRY(catalog_list_bursts(transaction, INT64_MIN, INT64_MAX, before_row, READ_AT_ONCE,
					bursts));
		for (unsigned i = 0; i < bursts->len; i++) {
			const StoredBurst *burst = bursts->pdata[i];
			struct firing *firing = firing_of(alerts, burst);

			before_row = burst->row;
			if (firing)
				TRY(count_burst(transaction, firing, burst));
		}
		if (bursts->len < READ_AT_ONCE)
			break;
	}
	return NULL;
}

/* A * in a name would be a pattern, so a selector narrows that host's burst to the very name. */
static char *exact_selector(const char *host)
{
	g_autoptr(json_t) string = json_text(host);
	g_autofree char *quoted = json_dumps(string, JSON_ENCODE_ANY);

	return g_strconcat("host=", quoted, NULL);
}

/* Moves as many hosts as one burst can name from the front of waiting to spec. */
static void take_hosts(const GList **waiting, BurstSpec *spec)
{
	for (; *waiting && spec->hosts->len < BURST_HOSTS_MAX && !spec->match;
	     *waiting = (*waiting)->next) {
		const char *host = (*waiting)->data;

		if (strchr(host, '*') && spec->hosts->len)
			return;
		if (strchr(host, '*'))
			spec->match = exact_selector(host);
		g_ptr_array_add(spec->hosts, g_strdup(host));
	}
}

static char *key_of(const AlertBursts *alerts, const struct firing *firing)
{
	g_autoptr(json_t) parts =
		json_pack("[s s O I]", firing->note, firing->previous, alerts->groups,
			  (json_int_t)alerts->settings->duration_ns);
	g_autofree char *text = json_dumps(parts, JSON_COMPACT);

	return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

static struct error *order_next(AlertBursts *alerts, struct firing *firing, const GList **waiting,
				json_t *ids, bool *was_overtaken)
{
	g_autoptr(BurstSpec) spec = burst_spec_new();
	g_autofree char *key = key_of(alerts, firing);
	struct burst_outcome outcome;

	take_hosts(waiting, spec);
	spec->duration_ns = alerts->settings->duration_ns;
	spec->note = g_strdup(firing->note);
	TRY(burst_groups_from_json(alerts->groups, spec->groups));

	g_autoptr(Error) err = bursts_order(alerts->bursts, spec, key, alerts->caller, &outcome);
	if (err && err->code != ERROR_NOT_FOUND) /* its hosts have just stopped */
		return g_steal_pointer(&err);
	*was_overtaken = !err && outcome.is_repeat;
	if (*was_overtaken)
		return NULL;
	for (unsigned i = 0; i < spec->hosts->len; i++)
		g_hash_table_remove(firing->since_ns, spec->hosts->pdata[i]);
	if (!err) {
		g_strlcpy(firing->previous, outcome.id, sizeof(firing->previous));
		json_array_append_new(ids, json_string(outcome.id));
	}
	return NULL;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

static struct error *order_firing(AlertBursts *alerts, struct firing *firing, json_t *ids)
{
	g_autoptr(GList) hosts =
		g_list_sort(g_hash_table_get_keys(firing->since_ns), compare_names);
	bool was_overtaken = false;

	for (const GList *waiting = hosts; waiting && !was_overtaken;)
		TRY(order_next(alerts, firing, &waiting, ids, &was_overtaken));
	return NULL;
}

struct error *alert_bursts_order(AlertBursts *alerts, json_t *ids)
{
	g_autoptr(GList) firings = g_hash_table_get_values(alerts->by_note);

	for (unsigned attempt = 0; g_hash_table_find(alerts->by_note, lacks_burst, NULL);
	     attempt++) {
		if (attempt == ATTEMPTS_MAX)
			return error_new(
				ERROR_UNAVAILABLE,
				"other requests keep ordering bursts for these alerts; try again");
		TRY(read_record(alerts));
		for (const GList *item = firings; item; item = item->next)
			TRY(order_firing(alerts, item->data, ids));
	}
	return NULL;
}
