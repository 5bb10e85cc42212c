/* Reads and writes the catalog's record of bursts: who ordered what, and what each host reported.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "shared/bursts/orders.h"

#define BURST_NO_END INT64_MAX

/* Who ordered or cancelled a burst. */
struct burst_act {
	int64_t time_ns;  /* 0 if nobody did */
	char *token_name; /* or NULL */
	char *address;    /* or NULL */
};

typedef struct stored_burst {
	int64_t row;
	char id[BURST_ID_SIZE + 1];
	BurstSpec *spec;
	char *scope; /* the selector of the token that ordered it, or "" */
	int64_t start_ns, end_ns;
	struct burst_act ordered, cancelled;
	char *counts; /* JSON, or NULL until it is settled */
} StoredBurst;

void stored_burst_free(StoredBurst *burst);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StoredBurst, stored_burst_free)

/* An array for the listings below. */
GPtrArray *stored_bursts_new(void);

/* A number that changes whenever the orders of any agent do, and grows but for retention. */
struct error *catalog_get_burst_revision(Transaction *transaction, int64_t *revision);

/* Both leave *burst NULL if there is none. */
struct error *catalog_find_burst(Transaction *transaction, const char *id, StoredBurst **burst);
struct error *catalog_find_burst_by_key(Transaction *transaction, const char *key,
					StoredBurst **burst);

/* Those that are not cancelled and end after time_ns, oldest first. */
struct error *catalog_list_active_bursts(Transaction *transaction, int64_t time_ns,
					 GPtrArray *bursts);

/* Those that touch the time, the latest first, from below the row before_row. */
struct error *catalog_list_bursts(Transaction *transaction, int64_t from_ns, int64_t to_ns,
				  int64_t before_row, unsigned limit, GPtrArray *bursts);

/* Those that ended before time_ns, and have no counts. */
struct error *catalog_list_unsettled_bursts(Transaction *transaction, int64_t time_ns,
					    unsigned limit, GPtrArray *bursts);

/* The functions from here to catalog_expire_bursts() need a TRANSACTION_WRITE. */

/* Sets burst->row. key may be NULL. catalog_update_burst() must follow. */
struct error *catalog_add_burst(Transaction *transaction, StoredBurst *burst, const char *key);

/* Stores its times and its cancelling, and raises the revision. */
struct error *catalog_update_burst(Transaction *transaction, const StoredBurst *burst,
				   int64_t now_ns);

/* hosts is a set of names. */
struct error *catalog_choose_burst_hosts(Transaction *transaction, int64_t burst, GHashTable *hosts,
					 int64_t now_ns);
struct error *catalog_unchoose_burst_host(Transaction *transaction, int64_t burst,
					  const char *host);

struct error *catalog_settle_burst(Transaction *transaction, int64_t burst, const char *counts,
				   int64_t host_count);
struct error *catalog_delete_host_from_bursts(Transaction *transaction, const char *host);

struct burst_retention {
	int64_t before_ns;
	int64_t bursts_max, hosts_max; /* of those that are settled, together */
};

/* Deletes what is past the retention, up to a few bursts at a time. */
struct error *catalog_expire_bursts(Transaction *transaction,
				    const struct burst_retention *retention, bool *found);

/* Queued. A report on an unknown burst is dropped. */
struct error *catalog_put_burst_report(Transaction *transaction, const char *host,
				       const char *agent, const struct order_report *report,
				       int64_t received_ns);

/* Queued. Drops the burst's counts, which a late report has outdated. */
struct error *catalog_unsettle_burst(Transaction *transaction, const char *id);

/* In the listings below, a row's pointers are valid during the handler's call. */

struct burst_host_row {
	const char *host;
	bool is_report; /* or else it says that the host was chosen */
	int64_t written_ns;
	enum order_state state;
	const char *reason, *groups; /* or NULL; groups is JSON */
	int64_t started_ns, ended_ns;
};
typedef struct error *burst_host_handler(void *context, const struct burst_host_row *row);

/* By the host's name. */
struct error *catalog_list_burst_hosts(Transaction *transaction, int64_t burst,
				       burst_host_handler *handler, void *context);

/* Adds their names to hosts, a set that frees them. */
struct error *catalog_list_chosen_hosts(Transaction *transaction, int64_t burst, GHashTable *hosts);

typedef struct error *live_stream_handler(void *context, const char *host, const char *labels);

struct liveness {
	int64_t open_slack_ns;  /* an open stream is live for three chunk lengths and this long */
	int64_t ended_slack_ns; /* an ended one for one chunk length and this long */
};

/*
 * The streams that agents are recording, by the arrival of their latest chunks. A burst or a reload
 * ends a stream, and the next is unknown until its first chunk. So a host without a live open
 * stream has those that have just ended.
 */
struct error *catalog_list_live_streams(Transaction *transaction, int64_t now_ns,
					const struct liveness *liveness,
					live_stream_handler *handler, void *context);
