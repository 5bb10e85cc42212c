#include "collector/store/removal.h"

#include <inttypes.h>

#include "collector/catalog/hosts.h"
#include "collector/catalog/removal.h"
#include "collector/store/store_private.h"
#include "shared/log.h"
#include "shared/units.h"

/* No spool is expected to keep a deleted stream's chunks for longer. */
#define DELETION_LASTS_NS (365 * NS_PER_DAY)

enum {
	/* Ingest waits for each transaction. The pause lets it have the next turn. */
	BATCH_STREAMS = 1000,
	BATCH_US = 50000,
	PAUSE_US = 10000,
	GROUP_CHUNKS = 10000,
};

static struct error *commit_last(Store *store, Transaction *transaction)
{
	TRY(catalog_forget_deleted_streams(transaction,
					   catalog_now(store->catalog, NULL) - DELETION_LASTS_NS));
	TRY(transaction_commit(transaction));
	periodic_wake(store->thread);
	return NULL;
}

struct error *removal_delete_stream(Store *store, const char *name)
{
	g_auto(StoredStream) stream = { 0 };
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_prefetch_stream(transaction, name, &stream));
	TRY(transaction_wait(transaction));
	if (!stream.id)
		return error_new(ERROR_NOT_FOUND, "there is no stream %s", name);
	TRY(catalog_delete_stream(transaction, name, &stream, catalog_now(store->catalog, NULL)));
	TRY(catalog_delete_unused_host(transaction, stream.host));
	TRY(commit_last(store, transaction));
	log_info("deleted stream %s of host '%s'", name, stream.host);
	return NULL;
}

struct host_removal {
	const char *name;
	uint64_t streams;
	bool done, found;
};

/* How many of the streams from first on to delete between two looks at the clock. */
static unsigned group_size(const GArray *streams, unsigned first)
{
	int64_t chunks = 0;
	unsigned count = 0;

	while (first + count < streams->len && count < CATALOG_IDS_AT_ONCE && chunks < GROUP_CHUNKS)
		chunks += g_array_index(streams, struct stream_to_delete, first + count++)
				  .highest_sequence;
	return count;
}

/* The host goes with its last stream, so that its agent cannot begin another in between. */
static struct error *delete_batch(Store *store, struct host_removal *removal)
{
	g_autoptr(GArray) streams = g_array_new(false, false, sizeof(struct stream_to_delete));
	g_autoptr(Transaction) transaction = NULL;
	unsigned count = 0;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_list_streams_to_delete(transaction, removal->name, BATCH_STREAMS, streams));

	int64_t deadline_us = g_get_monotonic_time() + BATCH_US;
	while (count < streams->len && (count == 0 || g_get_monotonic_time() < deadline_us)) {
		unsigned size = group_size(streams, count);

		TRY(catalog_delete_streams(transaction,
					   &g_array_index(streams, struct stream_to_delete, count),
					   size, catalog_now(store->catalog, NULL)));
		count += size;
	}
	removal->done = count == streams->len && count < BATCH_STREAMS;
	if (removal->done)
		TRY(catalog_delete_host(transaction, removal->name, &removal->found));
	TRY(removal->done ? commit_last(store, transaction) : transaction_commit(transaction));
	removal->streams += count;
	return NULL;
}

static struct error *delete_batches(Store *store, struct host_removal *removal)
{
	for (;;) {
		TRY(delete_batch(store, removal));
		if (removal->done)
			return NULL;
		if (store->stopping)
			return error_new(ERROR_UNAVAILABLE, "the collector is shutting down");
		g_usleep(PAUSE_US);
	}
}

struct error *removal_delete_host(Store *store, const char *name, uint64_t *streams)
{
	struct host_removal removal = { name };
	struct error *err = delete_batches(store, &removal);

	*streams = removal.streams;
	if (removal.streams)
		log_info("deleted %" PRIu64 " streams of host '%s'", removal.streams, name);
	if (err)
		return error_wrap(err, "repeat the request, which deleted %" PRIu64 " streams",
				  removal.streams);
	if (removal.found || removal.streams)
		return NULL;
	return error_new(ERROR_NOT_FOUND, "there is no host '%s'%s", name,
			 strchr(name, '*') ? "; a deletion takes a whole name, and no pattern"
					   : "");
}
