#include "collector/ingest/ingest.h"

#include "collector/ingest/commit.h"
#include "collector/ingest/dedup.h"
#include "shared/log.h"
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
	URGENT_PAUSE_NS = 500 * NS_PER_MS,
};

struct submission {
	Upload *upload;
	ingest_completion *complete;
	void *context;
	int64_t queued_us; /* on the monotonic clock */
};

struct ingest {
	Catalog *catalog;
	Objects *objects;
	Store *store;
	GThread *writer;
	GMutex lock;
	GCond changed;
	GQueue waiting; /* struct submission */
	int64_t interval_us, next_batch_us;
	bool urgent; /* the next batch does not wait for next_batch_us */
	bool stopping;
};

/* Waits for the next batch of submissions. It is empty only when it is time to stop. */
static GPtrArray *take_batch(Ingest *ingest)
{
	GPtrArray *batch = g_ptr_array_new();
	size_t bytes = 0;
	g_mutex_lock(&ingest->lock);
	while (!ingest->waiting.head && !ingest->stopping)
		g_cond_wait(&ingest->changed, &ingest->lock);
	while (!ingest->urgent && !ingest->stopping &&
	       g_cond_wait_until(&ingest->changed, &ingest->lock, ingest->next_batch_us))
		continue;
	/* A pack that does not fit makes retention remove samples, so keep it small enough. */
	size_t bytes_max = MIN(BATCH_MAX_BYTES, store_spare_bytes(ingest->store) / 3);
	while (ingest->waiting.head && batch->len < BATCH_MAX_CHUNKS) {
		const struct submission *next = g_queue_peek_head(&ingest->waiting);
		bytes += next->upload->file.size;
		if (batch->len && bytes > bytes_max)
			break;
		g_ptr_array_add(batch, g_queue_pop_head(&ingest->waiting));
	}
	ingest->urgent = ingest->waiting.length > 0;
	ingest->next_batch_us = g_get_monotonic_time() + ingest->interval_us;
	g_mutex_unlock(&ingest->lock);
	return batch;
}

/*
 * Moves to a batch that found no disk space the waiting uploads that would fail in the same way.
 * Batches are small when space is short and a whole fleet may be waiting, so this saves many
 * measurements of the disk.
 */
static void take_oversized(Ingest *ingest, GPtrArray *batch, const struct error *failure)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ingest->lock);
	int64_t queued_before_us = failure->code == ERROR_NO_SPACE
					   ? INT64_MAX
					   : g_get_monotonic_time() - SPACE_WAIT_US;
	size_t bytes = 0;

	for (unsigned i = 0; i < batch->len; i++)
		bytes += ((struct submission *)batch->pdata[i])->upload->file.size;
	for (GList *link = ingest->waiting.head, *next; link; link = next) {
		struct submission *submission = link->data;

		next = link->next;
		if (submission->upload->file.size >= bytes &&
		    submission->queued_us < queued_before_us) {
			g_ptr_array_add(batch, submission);
			g_queue_delete_link(&ingest->waiting, link);
		}
	}
}

static struct error *store_batch(Ingest *ingest, const GPtrArray *batch)
{
	g_autoptr(GPtrArray) uploads = g_ptr_array_sized_new(batch->len);
	for (unsigned i = 0; i < batch->len; i++)
		g_ptr_array_add(uploads, ((struct submission *)batch->pdata[i])->upload);
	const struct submission *oldest = batch->pdata[0];

	Pack pack;
	bool pack_in_use = false;
	struct error *err = pack_write(ingest->store, ingest->objects, uploads,
				       oldest->queued_us + SPACE_WAIT_US, &pack);
	if (!err)
		err = commit_batch(ingest->catalog, uploads, &pack, &pack_in_use);

	if (pack.name && !pack_in_use)
		log_as_warning(objects_delete(ingest->objects, pack.name));
	else if (pack.name && !err)
		store_pack_committed(ingest->store, pack.size);
	pack_clear(&pack);
	/* An emptied write-ahead log lets the next commit through on a nearly full disk. */
	if (err && err->code == ERROR_NO_SPACE)
		error_free(catalog_vacuum(ingest->catalog));
	return err;
}

/* Takes err, and frees the submission. */
static void finish(struct submission *submission, enum ingest_outcome outcome, struct error *err)
{
	submission->complete(submission->context, submission->upload, outcome, err);
	upload_free(submission->upload);
	g_free(submission);
}

static void finish_classified(struct submission *submission)
{
	Upload *upload = submission->upload;
	if (upload->conflict)
		finish(submission, INGEST_CONFLICT, g_steal_pointer(&upload->conflict));
	else
		finish(submission, upload->duplicate ? INGEST_DUPLICATE : INGEST_STORED, NULL);
}

/* The chunks of a failed batch are good, so the error must make their agents send them again. */
static void finish_failed(struct submission *submission, const struct error *failure)
{
	if (store_is_catching_up(failure))
		finish(submission, INGEST_BUSY, error_new(failure->code, "%s", failure->message));
	else
		finish(submission, INGEST_FAILED,
		       error_new(failure->code == ERROR_NO_SPACE ? ERROR_NO_SPACE
								 : ERROR_UNAVAILABLE,
				 "the chunk was not stored: %s", failure->message));
}

static void *write_batches(void *data)
{
	Ingest *ingest = data;
	for (;;) {
		g_autoptr(GPtrArray) batch = take_batch(ingest);
		if (batch->len == 0)
			return NULL;
		g_autoptr(Error) failure = store_batch(ingest, batch);
		if (failure && (failure->code == ERROR_NO_SPACE || store_is_catching_up(failure)))
			take_oversized(ingest, batch, failure);
		for (unsigned i = 0; i < batch->len; i++) {
			if (failure)
				finish_failed(batch->pdata[i], failure);
			else
				finish_classified(batch->pdata[i]);
		}
	}
}

Ingest *ingest_new(Catalog *catalog, Objects *objects, Store *store)
{
	Ingest *ingest = g_new(Ingest, 1);
	*ingest = (Ingest){ catalog, objects, store };
	ingest->interval_us =
		store_has_remote(store) ? REMOTE_BATCH_INTERVAL_US : BATCH_INTERVAL_US;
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
 * Duplicates and conflicts are found before any write, and so on a full disk too. A shared catalog
 * leaves them to the commit: this would be its only transaction for each chunk, and would wait for
 * a connection behind queries.
 */
static struct error *dedup_early(Catalog *catalog, Upload *upload)
{
	if (catalog_is_shared(catalog))
		return NULL;
	g_auto(Dedup) dedup = { 0 };
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(dedup_prefetch(&dedup, transaction, upload));
	TRY(transaction_wait(transaction));
	return dedup_classify(&dedup, transaction, upload);
}

static void enqueue(Ingest *ingest, struct submission *submission, bool urgent)
{
	submission->queued_us = g_get_monotonic_time();
	g_mutex_lock(&ingest->lock);
	g_queue_push_tail(&ingest->waiting, submission);
	ingest->urgent |= urgent;
	if (urgent || ingest->waiting.length == 1)
		g_cond_signal(&ingest->changed);
	g_mutex_unlock(&ingest->lock);
}

void ingest_submit(Ingest *ingest, Upload *upload, int64_t pause_ns, ingest_completion *complete,
		   void *context)
{
	struct submission *submission = g_new(struct submission, 1);
	*submission = (struct submission){ upload, complete, context };
	struct error *err = dedup_early(ingest->catalog, upload);
	if (err)
		finish(submission, INGEST_FAILED, err);
	else if (!upload_is_new(upload))
		finish_classified(submission);
	else
		enqueue(ingest, submission, pause_ns < URGENT_PAUSE_NS);
}
