#include "collector/bursts/upkeep.h"

#include "collector/bursts/progress.h"
#include "shared/log.h"
#include "shared/periodic.h"

#define KEPT_FOR_NS (90 * NS_PER_DAY)

enum {
	KEPT_BURSTS_MAX = 10000,
	KEPT_HOSTS_MAX = 500000,
	SETTLED_AT_ONCE = 4,
	ROUND_US = 60 * G_USEC_PER_SEC,
	/* Ingest waits for each transaction. The pause lets it have the next turn. */
	PAUSE_US = G_USEC_PER_SEC / 10,
};

struct upkeep {
	Catalog *catalog;
	Periodic *thread;
};

static struct error *settle(Transaction *transaction, int64_t now_ns, bool *found)
{
	g_auto(ProgressReader) reader = { transaction, now_ns };
	g_autoptr(GPtrArray) bursts = stored_bursts_new();

	TRY(catalog_list_unsettled_bursts(transaction, now_ns - PROGRESS_SETTLES_NS,
					  SETTLED_AT_ONCE, bursts));
	for (unsigned i = 0; i < bursts->len; i++) {
		const StoredBurst *burst = bursts->pdata[i];
		struct progress progress;

		TRY(progress_read(&reader, burst, &progress, NULL));
		/* A late report, whose agent is about to send the next. */
		if (progress.counts[ORDER_WAITING] || progress.counts[ORDER_RUNNING])
			continue;
		g_autoptr(json_t) counts = progress_counts_to_json(&progress);
		g_autofree char *text = json_dumps(counts, JSON_COMPACT);
		TRY(catalog_settle_burst(transaction, burst->row, text, progress.host_count));
		*found = true;
	}
	return NULL;
}

static struct error *has_bursts(Catalog *catalog, bool *found)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t revision = 0;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_get_burst_revision(transaction, &revision));
	*found = revision != 0;
	return NULL;
}

static struct error *settle_and_expire(Catalog *catalog, bool *has_more)
{
	int64_t now_ns = catalog_now(catalog, NULL);
	const struct burst_retention retention = { now_ns - KEPT_FOR_NS, KEPT_BURSTS_MAX,
						   KEPT_HOSTS_MAX };
	g_autoptr(Transaction) transaction = NULL;
	bool has_any = false, settled = false, expired = false;

	TRY(has_bursts(catalog, &has_any));
	if (!has_any)
		return NULL;
	TRY(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));
	TRY(settle(transaction, now_ns, &settled));
	TRY(catalog_expire_bursts(transaction, &retention, &expired));
	TRY(transaction_commit(transaction));
	*has_more = settled || expired;
	return NULL;
}

static int64_t run_round(void *data)
{
	Upkeep *upkeep = data;
	bool has_more = false;

	log_as_warning(error_wrap(settle_and_expire(upkeep->catalog, &has_more),
				  "keeping the record of bursts"));
	return has_more ? PAUSE_US : ROUND_US;
}

Upkeep *upkeep_new(Catalog *catalog)
{
	Upkeep *upkeep = g_new0(Upkeep, 1);

	upkeep->catalog = catalog;
	periodic_start(&(struct periodic_options){ "burst-upkeep", run_round, upkeep },
		       &upkeep->thread);
	return upkeep;
}

void upkeep_free(Upkeep *upkeep)
{
	periodic_free(upkeep->thread);
	g_free(upkeep);
}
