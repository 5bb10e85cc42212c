#include "collector/ingest/ingest.h"

#include "collector/http/body.h"
#include "collector/ingest/batch.h"
#include "collector/ingest/standing.h"
#include "collector/store/store.h"
#include "shared/units.h"

enum {
	BATCH_MAX_BYTES = 8 << 20,
	BATCH_MAX_CHUNKS = 1000,
	/*
	 * A batch costs three syncs whatever its size, so those of a busy collector start at least
	 * this far apart. But a sender that did not pause before its chunk has probably more
	 * waiting behind the acknowledgement, and is not held up.
	 */
	BATCH_INTERVAL_US = 50000,
	/* An object store charges for each pack, and a query of recent samples fetches each. */
	REMOTE_BATCH_INTERVAL_US = 200000,
	UNHURRIED_PAUSE_NS = 500 * NS_PER_MS,
};

struct ingest {
	struct service *service;
	GThread *writer;
	GMutex lock;
	GCond changed;
	GQueue waiting; /* struct arrival */
	int64_t interval_us, next_batch_us;
	bool hurried, stopping;
};

/* Empty only when it is time to stop. */
static GPtrArray *take_batch(Ingest *ingest)
{
	GPtrArray *batch = g_ptr_array_new();
	size_t bytes = 0;
	g_mutex_lock(&ingest->lock);
	while (!ingest->waiting.head && !ingest->stopping)
		g_cond_wait(&ingest->changed, &ingest->lock);
	while (!ingest->hurried && !ingest->stopping &&
	       g_cond_wait_until(&ingest->changed, &ingest->lock, ingest->next_batch_us))
		continue;
	/* A pack that does not fit would have old samples removed where a smaller one does not. */
	size_t bytes_max = MIN(BATCH_MAX_BYTES, store_spare_bytes(ingest->service->store) / 3);
	while (ingest->waiting.head && batch->len < BATCH_MAX_CHUNKS) {
		const struct arrival *next = g_queue_peek_head(&ingest->waiting);
		bytes += next->file.size;
		if (batch->len && bytes > bytes_max)
			break;
		g_ptr_array_add(batch, g_queue_pop_head(&ingest->waiting));
	}
	ingest->hurried = ingest->waiting.length > 0;
	ingest->next_batch_us = g_get_monotonic_time() + ingest->interval_us;
	g_mutex_unlock(&ingest->lock);
	return batch;
}

/*
 * Batches are small where room is short, and a whole fleet may be waiting. Those that would fail in
 * the same way join the failed batch, and are spared a measurement each.
 */
static void add_hopeless(Ingest *ingest, GPtrArray *batch, const struct error *failure)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ingest->lock);
	int64_t queued_before_us =
		failure->code == ERROR_NO_SPACE ? INT64_MAX : g_get_monotonic_time() - ROOM_WAIT_US;
	size_t bytes = 0;

	for (unsigned i = 0; i < batch->len; i++)
		bytes += ((struct arrival *)batch->pdata[i])->file.size;
	for (GList *link = ingest->waiting.head, *next; link; link = next) {
		struct arrival *arrival = link->data;

		next = link->next;
		if (arrival->file.size >= bytes && arrival->queued_us < queued_before_us) {
			g_ptr_array_add(batch, arrival);
			g_queue_delete_link(&ingest->waiting, link);
		}
	}
}

/* The chunks of a failed batch are good, so the status must make their agents send them again. */
static struct error *share_of(const struct error *failure)
{
	return error_new(failure->code == ERROR_NO_SPACE ? ERROR_NO_SPACE : ERROR_UNAVAILABLE,
			 "the chunk was not stored: %s", failure->message);
}

static struct error *answer(Ingest *ingest, struct arrival *arrival, const struct error *failure)
{
	if (!failure)
		return arrival_reply(arrival, ingest->service->catalog);
	if (!store_is_catching_up(failure))
		return share_of(failure);
	body_put_off(arrival->request, failure);
	return NULL;
}

static void *write_batches(void *data)
{
	Ingest *ingest = data;
	for (;;) {
		g_autoptr(GPtrArray) batch = take_batch(ingest);
		if (batch->len == 0)
			return NULL;
		g_autoptr(Error) failure = batch_store(ingest->service, batch);
		if (failure && (failure->code == ERROR_NO_SPACE || store_is_catching_up(failure)))
			add_hopeless(ingest, batch, failure);
		for (unsigned i = 0; i < batch->len; i++) {
			g_autoptr(Arrival) arrival = batch->pdata[i];
			request_finish(arrival->request, answer(ingest, arrival, failure));
		}
	}
}

Ingest *ingest_new(struct service *service)
{
	Ingest *ingest = g_new0(Ingest, 1);
	ingest->service = service;
	ingest->interval_us =
		store_is_apart(service->store) ? REMOTE_BATCH_INTERVAL_US : BATCH_INTERVAL_US;
	g_mutex_init(&ingest->lock);
	g_cond_init(&ingest->changed);
	ingest->writer = g_thread_new("ingest", write_batches, ingest);
	return ingest;
}

void ingest_free(Ingest *ingest)
{
	if (!ingest)
		return;
	g_mutex_lock(&ingest->lock);
	ingest->stopping = true;
	g_cond_signal(&ingest->changed);
	g_mutex_unlock(&ingest->lock);
	g_thread_join(ingest->writer);
	g_cond_clear(&ingest->changed);
	g_mutex_clear(&ingest->lock);
	g_free(ingest);
}

/*
 * Repeats and conflicts are answered without a write, and so on a full disk too. A shared catalog
 * leaves them to the commit: this would be its only transaction for each chunk, and would wait for
 * a connection behind queries.
 */
static struct error *screen(Catalog *catalog, struct arrival *arrival)
{
	if (catalog_is_shared(catalog))
		return NULL;
	g_autoptr(Transaction) transaction = NULL;
	struct standing standing;
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return standing_read(transaction, arrival, &standing);
}

static void enqueue(Ingest *ingest, struct arrival *arrival)
{
	bool hurried = request_pause_ns(arrival->request) < UNHURRIED_PAUSE_NS;
	arrival->queued_us = g_get_monotonic_time();
	g_mutex_lock(&ingest->lock);
	g_queue_push_tail(&ingest->waiting, arrival);
	ingest->hurried |= hurried;
	if (hurried || ingest->waiting.length == 1)
		g_cond_signal(&ingest->changed);
	g_mutex_unlock(&ingest->lock);
}

struct error *route_put_chunk(struct service *service, Request *request)
{
	g_autoptr(Arrival) arrival = NULL;
	TRY(arrival_read(request, &arrival));
	TRY(screen(service->catalog, arrival));
	if (!arrival_is_new(arrival))
		return arrival_reply(arrival, service->catalog);

	request_defer(request);
	enqueue(service->ingest, g_steal_pointer(&arrival));
	return NULL;
}
