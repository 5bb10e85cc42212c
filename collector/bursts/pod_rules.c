#include "collector/bursts/pod_rules.h"

#include "collector/bursts/live_hosts.h"
#include "collector/bursts/target.h"
#include "shared/log.h"
#include "shared/periodic.h"

enum {
	ROUND_MIN_US = 5 * G_USEC_PER_SEC,
	ROUND_MAX_US = 60 * G_USEC_PER_SEC,
	PAUSE_PER_WORK = 50, /* a round reads the pods of the whole fleet */
};

struct pod_rules {
	Catalog *catalog;
	OrderBook *book;
	Periodic *thread;
	bool is_failing;
};

/* The difference between the hosts that a rule has and those that it should have. */
struct change {
	GHashTable *added, *removed;
};

static int is_in(void *host, void *value, void *hosts)
{
	return g_hash_table_contains(hosts, host);
}

static int is_not_in(void *host, void *value, void *hosts)
{
	return !g_hash_table_contains(hosts, host);
}

/* A host whose chunks have stopped keeps its rule, or an outage of the collectors would end it. */
static struct error *find_change(Catalog *catalog, const StoredBurst *rule, GHashTable *wanted,
				 const struct change *change)
{
	g_autoptr(GHashTable) live = NULL;
	g_autoptr(Transaction) transaction = NULL;
	GHashTableIter hosts;
	void *host;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_chosen_hosts(transaction, rule->row, change->removed));
	TRY(live_hosts_read(transaction, catalog_now(catalog, NULL), &live));
	g_hash_table_iter_init(&hosts, wanted);
	while (g_hash_table_iter_next(&hosts, &host, NULL))
		if (!g_hash_table_contains(change->removed, host))
			g_hash_table_add(change->added, g_strdup(host));
	g_hash_table_foreach_remove(change->removed, is_in, wanted);
	g_hash_table_foreach_remove(change->removed, is_not_in, live);
	return NULL;
}

static struct error *commit_change(Catalog *catalog, const char *id, const struct change *change)
{
	int64_t now_ns = catalog_now(catalog, NULL);
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(StoredBurst) rule = NULL;
	GHashTableIter hosts;
	void *host;

	TRY(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_find_burst(transaction, id, &rule));
	if (!rule || rule->cancelled.time_ns)
		return NULL;
	g_hash_table_iter_init(&hosts, change->removed);
	while (g_hash_table_iter_next(&hosts, &host, NULL))
		TRY(catalog_unchoose_burst_host(transaction, rule->row, host));
	TRY(catalog_choose_burst_hosts(transaction, rule->row, change->added, now_ns));
	TRY(catalog_update_burst(transaction, rule, now_ns));
	return transaction_commit(transaction);
}

static struct error *update_rule(PodRules *rules, const StoredBurst *rule)
{
	g_autoptr(Target) target = NULL;
	g_autoptr(GHashTable) wanted = host_set_new();
	g_autoptr(GHashTable) added = host_set_new();
	g_autoptr(GHashTable) removed = host_set_new();
	const struct change change = { added, removed };

	TRY(target_new(rule->spec, rule->scope, &target));
	if (!target_reads_pods(target))
		return NULL;
	TRY(target_choose_hosts(target, rules->catalog, NULL, wanted));
	TRY(find_change(rules->catalog, rule, wanted, &change));
	if (!g_hash_table_size(added) && !g_hash_table_size(removed))
		return NULL;
	TRY(commit_change(rules->catalog, rule->id, &change));
	order_book_refresh(rules->book);
	return NULL;
}

static struct error *list_standing_rules(Catalog *catalog, GPtrArray *standing)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return catalog_list_active_bursts(transaction, BURST_NO_END - 1, standing);
}

static int64_t run_round(void *data)
{
	PodRules *rules = data;
	int64_t began_us = g_get_monotonic_time();
	g_autoptr(GPtrArray) standing = stored_bursts_new();
	/* Others tell of a catalog that does not answer. */
	g_autoptr(Error) unread = list_standing_rules(rules->catalog, standing);
	bool failed_before = rules->is_failing;

	rules->is_failing = unread != NULL;
	for (unsigned i = 0; i < standing->len; i++) {
		const StoredBurst *rule = standing->pdata[i];
		g_autoptr(Error) err = update_rule(rules, rule);

		if (err && !failed_before)
			log_warning("choosing the hosts of burst %s: %s", rule->id, err->message);
		rules->is_failing |= err != NULL;
	}

	int64_t pause_us = (g_get_monotonic_time() - began_us) * PAUSE_PER_WORK;
	return CLAMP(pause_us, ROUND_MIN_US, ROUND_MAX_US);
}

PodRules *pod_rules_new(Catalog *catalog, OrderBook *book)
{
	PodRules *rules = g_new(PodRules, 1);

	*rules = (PodRules){ catalog, book };
	periodic_start(&(struct periodic_options){ "pod-rules", run_round, rules }, &rules->thread);
	return rules;
}

void pod_rules_free(PodRules *rules)
{
	periodic_free(rules->thread);
	g_free(rules);
}
