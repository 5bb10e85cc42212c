#include "collector/bursts/bursts.h"

#include "collector/bursts/pod_rules.h"
#include "collector/bursts/target.h"
#include "collector/bursts/upkeep.h"
#include "shared/log.h"

/* The time for the commit, for other collectors to see it, and for agents to get ready. */
#define START_AFTER_NS (750 * NS_PER_MS)

enum {
	ACTIVE_IN_SCOPE_MAX = 64, /* so that one team cannot take all of ORDERS_MAX */
};

Bursts *bursts_new(Catalog *catalog, void (*on_change)(void *context), void *context)
{
	Bursts *bursts = g_new(Bursts, 1);
	OrderBook *book = order_book_new(catalog, on_change, context);

	*bursts = (Bursts){ catalog, book, report_writer_new(catalog), upkeep_new(catalog),
			    pod_rules_new(catalog, book) };
	return bursts;
}

void bursts_free(Bursts *bursts)
{
	pod_rules_free(bursts->pod_rules);
	upkeep_free(bursts->upkeep);
	report_writer_free(bursts->reports);
	order_book_free(bursts->book);
	g_free(bursts);
}

static struct burst_act act_by(const struct burst_caller *caller, int64_t now_ns)
{
	return (struct burst_act){ now_ns, g_strdup(caller->token_name),
				   g_strdup(caller->address) };
}

static void set_outcome(struct burst_outcome *outcome, const StoredBurst *burst, bool is_repeat)
{
	g_strlcpy(outcome->id, burst->id, sizeof(outcome->id));
	outcome->is_repeat = is_repeat;
}

static struct error *commit(Bursts *bursts, Transaction *transaction, const StoredBurst *burst)
{
	const struct burst_act *act =
		burst->cancelled.time_ns ? &burst->cancelled : &burst->ordered;

	TRY(catalog_update_burst(transaction, burst, act->time_ns));
	TRY(transaction_commit(transaction));
	order_book_refresh(bursts->book);
	log_info("burst %s was %s%s%s from %s", burst->id,
		 burst->cancelled.time_ns ? "cancelled" : "ordered", act->token_name ? " by " : "",
		 act->token_name ?: "", act->address ?: "an unknown address");
	return NULL;
}

static struct error *new_burst(const BurstSpec *spec, const struct burst_caller *caller,
			       int64_t now_ns, StoredBurst **burst)
{
	g_autoptr(json_t) object = burst_spec_to_json(spec);
	g_autofree char *uuid = g_uuid_string_random();

	*burst = g_new0(StoredBurst, 1);
	(*burst)->scope = g_strdup(caller->scope ?: "");
	(*burst)->ordered = act_by(caller, now_ns);
	g_strlcpy((*burst)->id, strrchr(uuid, '-') + 1, sizeof((*burst)->id));
	return burst_spec_from_json(object, &(*burst)->spec);
}

/* Each scope has keys of its own. The caller frees it. */
static char *stored_key(const char *key, const struct burst_caller *caller)
{
	return key ? g_compute_hmac_for_string(G_CHECKSUM_SHA256, (const guchar *)key, strlen(key),
					       caller->scope ?: "", -1)
		   : NULL;
}

static struct error *find_repeat(Transaction *transaction, const char *key,
				 struct burst_outcome *outcome)
{
	g_autoptr(StoredBurst) earlier = NULL;

	if (key)
		TRY(catalog_find_burst_by_key(transaction, key, &earlier));
	if (earlier)
		set_outcome(outcome, earlier, true);
	return NULL;
}

/* A repeat must succeed also when the hosts are gone. */
static struct error *find_early_repeat(Catalog *catalog, const char *key,
				       struct burst_outcome *outcome)
{
	g_autoptr(Transaction) transaction = NULL;

	if (!key)
		return NULL;
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return find_repeat(transaction, key, outcome);
}

/* It only reads, so that ingest does not wait for it. */
static struct error *choose_hosts(Bursts *bursts, const StoredBurst *burst, GHashTable *hosts)
{
	g_autoptr(GPtrArray) agents = order_book_list_agents(bursts->book);
	g_autoptr(Target) target = NULL;

	TRY(target_new(burst->spec, burst->scope, &target));
	TRY(target_choose_hosts(target, bursts->catalog, agents, hosts));
	if (g_hash_table_size(hosts) || !burst->spec->duration_ns)
		return NULL;
	return error_new(ERROR_NOT_FOUND,
			 "no host that an agent is recording now matches the burst%s; check its"
			 " host and match against the list of hosts%s",
			 *burst->scope ? " within this token's scope" : "",
			 catalog_is_shared(bursts->catalog)
				 ? ", which a new agent joins with its first chunk"
				 : "");
}

static struct error *check_room(Transaction *transaction, const StoredBurst *burst)
{
	g_autoptr(GPtrArray) active = stored_bursts_new();
	unsigned in_scope = 0;

	TRY(catalog_list_active_bursts(transaction, burst->ordered.time_ns - ORDER_LINGERS_NS,
				       active));
	for (unsigned i = 0; i < active->len; i++)
		in_scope += g_str_equal(((StoredBurst *)active->pdata[i])->scope, burst->scope);
	if (active->len < ORDERS_MAX && (!*burst->scope || in_scope < ACTIVE_IN_SCOPE_MAX))
		return NULL;
	return error_new(ERROR_LIMIT,
			 "the running bursts%s are at their limit of %d; cancel some, or wait for"
			 " their end",
			 active->len < ORDERS_MAX ? " of this token's scope" : "",
			 active->len < ORDERS_MAX ? ACTIVE_IN_SCOPE_MAX : ORDERS_MAX);
}

struct error *bursts_order(Bursts *bursts, const BurstSpec *spec, const char *key,
			   const struct burst_caller *caller, struct burst_outcome *outcome)
{
	g_autofree char *stored = stored_key(key, caller);
	g_autoptr(StoredBurst) burst = NULL;
	g_autoptr(GHashTable) hosts = host_set_new();
	g_autoptr(Transaction) transaction = NULL;

	*outcome = (struct burst_outcome){ 0 };
	TRY(new_burst(spec, caller, catalog_now(bursts->catalog, NULL), &burst));
	TRY(find_early_repeat(bursts->catalog, stored, outcome));
	if (outcome->is_repeat)
		return NULL;
	TRY(choose_hosts(bursts, burst, hosts));

	TRY(transaction_begin(bursts->catalog, TRANSACTION_WRITE, &transaction));
	TRY(find_repeat(transaction, stored, outcome));
	if (outcome->is_repeat)
		return NULL;
	TRY(check_room(transaction, burst));
	TRY(catalog_add_burst(transaction, burst, stored));
	TRY(catalog_choose_burst_hosts(transaction, burst->row, hosts, burst->ordered.time_ns));

	/* Only now, since waiting for the catalog must not use up the agents' time. */
	burst->start_ns = catalog_now(bursts->catalog, NULL) + START_AFTER_NS;
	burst->end_ns =
		spec->duration_ns ? burst->start_ns + burst->spec->duration_ns : BURST_NO_END;
	set_outcome(outcome, burst, false);
	return commit(bursts, transaction, burst);
}

static bool may_cancel(const struct burst_caller *caller, const StoredBurst *burst)
{
	return !caller->scope || g_str_equal(caller->scope, burst->scope) ||
	       scope_covers_hosts(caller->scope, burst->spec->hosts);
}

static struct error *cancel(Bursts *bursts, Transaction *transaction, StoredBurst *burst,
			    const struct burst_caller *caller, struct burst_outcome *outcome)
{
	int64_t now_ns = catalog_now(bursts->catalog, NULL);

	if (!may_cancel(caller, burst))
		return error_new(
			ERROR_DENIED,
			"burst %s reaches beyond this token's scope; cancel it with a token"
			" like the one that ordered it",
			burst->id);
	set_outcome(outcome, burst, burst->cancelled.time_ns || burst->end_ns <= now_ns);
	if (outcome->is_repeat)
		return NULL;
	burst->cancelled = act_by(caller, now_ns);
	burst->end_ns = MAX(now_ns, burst->start_ns);
	return commit(bursts, transaction, burst);
}

struct error *bursts_cancel(Bursts *bursts, const char *id, const struct burst_caller *caller,
			    struct burst_outcome *outcome)
{
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(StoredBurst) burst = NULL;

	TRY(burst_id_check(id));
	TRY(transaction_begin(bursts->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_find_burst(transaction, id, &burst));
	return burst ? cancel(bursts, transaction, burst, caller, outcome)
		     : error_new(ERROR_NOT_FOUND, "there is no burst %s", id);
}

struct error *bursts_cancel_by_key(Bursts *bursts, const char *key,
				   const struct burst_caller *caller, struct burst_outcome *outcome)
{
	g_autofree char *stored = stored_key(key, caller);
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(StoredBurst) burst = NULL;

	TRY(transaction_begin(bursts->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_find_burst_by_key(transaction, stored, &burst));
	return burst ? cancel(bursts, transaction, burst, caller, outcome)
		     : error_new(ERROR_NOT_FOUND, "no burst has this key");
}
