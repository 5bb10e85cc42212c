#include "collector/ingest/commit.h"

#include "collector/catalog/hosts.h"
#include "collector/catalog/imports.h"
#include "collector/catalog/objects.h"
#include "collector/catalog/removal.h"
#include "collector/ingest/dedup.h"
#include "collector/ingest/pod_update.h"
#include "collector/ingest/replacement.h"

/* One try to commit a batch. Only the rare one that changes stored runs keeps other writers out. */
struct attempt {
	enum transaction_kind kind;
	bool needs_write; /* it failed for that reason */
};

/* One upload on its way through the transaction. */
struct entry {
	Transaction *transaction;
	Upload *upload;
	int64_t pack, now_ns;
	struct attempt *attempt;
	int64_t host, stream;
	bool begins_stream;
	Dedup dedup;
	Retime *retime;
	PodUpdate *pods;
	struct time_map map;
};

static void entry_free(void *data)
{
	struct entry *entry = data;
	dedup_clear(&entry->dedup);
	retime_free(entry->retime);
	pod_update_free(entry->pods);
	g_free(entry);
}

static int64_t entry_sequence(const struct entry *entry)
{
	return (int64_t)entry->upload->envelope->sequence;
}

static struct error *require_write(const struct entry *entry)
{
	entry->attempt->needs_write = entry->attempt->kind != TRANSACTION_WRITE;
	return entry->attempt->needs_write ? error_new(ERROR_CONFLICT, "other writers may run")
					   : NULL;
}

static bool completes_stream(const struct entry *entry)
{
	const struct envelope *envelope = entry->upload->envelope;
	StoredStream after = entry->dedup.stream;
	after.chunks += !envelope->dropped;
	after.has_ended |= envelope->last;
	if (envelope->last)
		after.last_sequence = entry_sequence(entry);
	return stored_stream_is_complete(&after);
}

static struct error *add_tombstone(const struct entry *entry)
{
	const struct stored_tombstone tombstone = {
		.start_ns = entry->map.fleet_start,
		.end_ns = entry->map.fleet_end,
		.counts = entry->upload->counts,
	};
	return catalog_add_tombstone(entry->transaction, entry->stream, entry_sequence(entry),
				     entry->now_ns, &tombstone);
}

/* In a pack, each chunk is a run of its own. */
static struct error *add_chunk(const struct entry *entry)
{
	g_autoptr(GByteArray) digests = g_byte_array_new();
	put_u64(digests, entry->upload->digest);

	const struct stored_run run = {
		.stream = entry->stream,
		.first_sequence = entry->upload->envelope->sequence,
		.last_sequence = entry->upload->envelope->sequence,
		.position = entry->upload->position,
		.size = entry->upload->file.size,
		.start_ns = entry->map.fleet_start,
		.end_ns = entry->map.fleet_end,
		.apart = entry->dedup.stream.pending ? APART_BY_PENDING : NOT_APART,
		.digests = digests,
	};
	if (entry->dedup.has_tombstone)
		TRY(catalog_delete_tombstone(entry->transaction, entry->stream,
					     entry_sequence(entry)));
	return catalog_add_run(entry->transaction, entry->pack, &run);
}

static struct error *add_gap(const struct entry *entry, int64_t first, int64_t last)
{
	if (first > last)
		return NULL;
	return catalog_add_gap(entry->transaction, entry->stream,
			       (struct sequence_gap){ first, last });
}

/* A chunk that skips numbers opens a gap, and a late chunk splits the gap in which it lies. */
static struct error *update_gaps(const struct entry *entry)
{
	const Dedup *dedup = &entry->dedup;
	int64_t sequence = entry_sequence(entry);
	if (!dedup->in_gap)
		return add_gap(entry, dedup->stream.highest_sequence + 1, sequence - 1);
	TRY(catalog_delete_gap(entry->transaction, entry->stream, dedup->gap));
	TRY(add_gap(entry, dedup->gap.first, sequence - 1));
	return add_gap(entry, sequence + 1, dedup->gap.last);
}

/* A chunk that a wrong wall clock put in the future must not stay the newest until then. */
static int64_t recorded_ns(const struct entry *entry)
{
	return MIN(entry->map.fleet_end, entry->now_ns);
}

/* Any chunk may supply the target: a stream may have begun in a catalog that kept none. */
static struct error *update_stream(const struct entry *entry)
{
	const struct envelope *envelope = entry->upload->envelope;
	g_autofree char *target = json_dumps(envelope->target, JSON_COMPACT);
	const struct stream_update update = {
		.chunks = !envelope->dropped,
		.dropped_chunks = envelope->dropped ? 1 : -(int)entry->dedup.has_tombstone,
		.highest_sequence =
			MAX(entry->dedup.stream.highest_sequence, entry_sequence(entry)),
		.last_sequence = envelope->last ? &envelope->sequence : NULL,
		.latest_ns = recorded_ns(entry),
		.start_ns = entry->map.fleet_start,
		.end_ns = entry->map.fleet_end,
		.arrival_ns = entry->now_ns,
		.target = target ?: "",
	};
	return catalog_update_stream(entry->transaction, entry->stream, &update);
}

/* The counters cover live recordings only. A recovered chunk's loss came with its tombstone. */
static struct error *update_host_counters(const struct entry *entry)
{
	const struct envelope *envelope = entry->upload->envelope;
	bool recovered = entry->dedup.has_tombstone;
	struct host_counters sum = { 0 };
	for (unsigned i = 0; i < envelope->events->len; i++) {
		const struct envelope_event *event =
			&g_array_index(envelope->events, struct envelope_event, i);
		if (event->internal || envelope->imported)
			continue;
		*(envelope->dropped ? &sum.dropped_samples : &sum.samples) += event->chunk.samples;
		if (recovered) {
			sum.recovered_samples += event->chunk.samples;
			continue;
		}
		sum.lost_events += event->chunk.lost_events;
		sum.lost_samples += event->chunk.lost_samples;
		sum.unsampled_ns = MAX(sum.unsampled_ns, event->chunk.unsampled_ns);
	}
	return catalog_add_host_counters(entry->transaction, entry->host, entry->now_ns, &sum);
}

/*
 * After an outage the newest chunk comes first, and an older status must not replace its own. Of
 * agents that run side by side only the oldest sets the status, or its counters would seem to jump.
 */
static struct error *update_host_status(const struct entry *entry)
{
	const struct envelope *envelope = entry->upload->envelope;
	if (!envelope->status)
		return NULL;
	g_autofree char *status = json_dumps(envelope->status, JSON_COMPACT);
	return catalog_set_host_status(entry->transaction, entry->host, status, recorded_ns(entry),
				       envelope->boot_id, envelope->origin.perf_ns);
}

static struct error *lock_host(struct entry *entry)
{
	return catalog_lock_host(entry->transaction, entry->upload->envelope->host, entry->now_ns,
				 &entry->host);
}

static struct error *prefetch_stream(struct entry *entry)
{
	return dedup_prefetch(&entry->dedup, entry->transaction, entry->upload);
}

static struct error *delete_leftovers(struct entry *entry)
{
	StoredStream *stream = &entry->dedup.stream;
	TRY(require_write(entry));
	TRY(catalog_delete_stream(entry->transaction, entry->upload->envelope->stream_id, stream,
				  entry->now_ns));
	stored_stream_clear(stream);
	*stream = (StoredStream){ .highest_sequence = -1 };
	return NULL;
}

static struct error *classify_and_prefetch_clocks(struct entry *entry)
{
	Upload *upload = entry->upload;
	TRY(dedup_classify(&entry->dedup, entry->transaction, upload));
	if (!upload_is_new(upload))
		return NULL;
	if (entry->dedup.replaces_leftovers)
		TRY(delete_leftovers(entry));
	entry->stream = entry->dedup.stream.id;
	entry->begins_stream = !entry->stream;
	entry->retime = retime_new(entry->host, upload->envelope, upload->clock);
	TRY(retime_prefetch(entry->retime, entry->transaction, entry->stream));
	entry->pods = pod_update_new(entry->host, upload->envelope);
	TRY(pod_update_prefetch(entry->pods, entry->transaction));
	if (entry->stream)
		return NULL;
	return catalog_add_stream(entry->transaction, entry->host, upload->envelope, upload->labels,
				  upload->events, &entry->stream);
}

static struct error *begin_stream(struct entry *entry)
{
	const Fingerprint *fingerprint = entry->upload->envelope->fingerprint;
	Dedup *dedup = &entry->dedup;
	dedup->stream.highest_sequence = dedup->deleted_chunks - 1;
	if (dedup->deleted_chunks)
		TRY(catalog_skip_deleted_chunks(entry->transaction, entry->stream,
						dedup->stream.highest_sequence));
	dedup->stream.pending = dedup->begins_pending && !completes_stream(entry);
	if (dedup->stream.pending)
		TRY(catalog_set_pending(entry->transaction, entry->stream, true));
	return fingerprint ? catalog_add_fingerprint(entry->transaction, entry->stream, fingerprint)
			   : NULL;
}

static struct error *update_import(const struct entry *entry)
{
	const struct envelope *envelope = entry->upload->envelope;
	if (envelope->last && envelope->fingerprint && !entry->begins_stream)
		TRY(catalog_update_fingerprint(entry->transaction, entry->stream,
					       envelope->fingerprint));
	if (!completes_stream(entry))
		return NULL;
	if (entry->dedup.stream.pending) {
		TRY(require_write(entry));
		TRY(catalog_set_pending(entry->transaction, entry->stream, false));
	}

	g_auto(Replacement) replacement = { 0 };
	TRY(replacement_plan(entry->transaction, entry->upload, entry->stream, &replacement));
	if (replacement_is_empty(&replacement))
		return NULL;
	TRY(require_write(entry));
	return replacement_apply(entry->transaction, &replacement, entry->upload, entry->now_ns);
}

static struct error *write_rows(struct entry *entry)
{
	if (!upload_is_new(entry->upload))
		return NULL;
	if (entry->begins_stream)
		TRY(begin_stream(entry));
	TRY(retime_chunk(entry->retime, entry->transaction, entry->stream, &entry->map));
	TRY(entry->upload->envelope->dropped ? add_tombstone(entry) : add_chunk(entry));
	TRY(update_gaps(entry));
	TRY(update_stream(entry));
	TRY(pod_update_write(entry->pods, entry->transaction, &entry->map));
	if (entry->upload->envelope->imported)
		TRY(update_import(entry));
	TRY(update_host_counters(entry));
	return update_host_status(entry);
}

static struct error *step_all(GPtrArray *entries, struct error *(*step)(struct entry *entry))
{
	for (unsigned i = 0; i < entries->len; i++)
		TRY(step(entries->pdata[i]));
	return NULL;
}

/* Takes from waiting the entries that share no host or stream with an earlier one. */
static GPtrArray *take_round(GPtrArray *waiting)
{
	g_autoptr(GHashTable) hosts = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) streams = g_hash_table_new(g_str_hash, g_str_equal);
	GPtrArray *round = g_ptr_array_new_with_free_func(entry_free);
	for (unsigned i = 0; i < waiting->len;) {
		const struct envelope *envelope =
			((struct entry *)waiting->pdata[i])->upload->envelope;
		bool first_of_host = g_hash_table_add(hosts, (char *)envelope->host);
		if (g_hash_table_add(streams, (char *)envelope->stream_id) && first_of_host)
			g_ptr_array_add(round, g_ptr_array_steal_index(waiting, i));
		else
			i++;
	}
	return round;
}

static int compare_hosts(const void *first, const void *second)
{
	const struct entry *a = *(struct entry *const *)first;
	const struct entry *b = *(struct entry *const *)second;
	return strcmp(a->upload->envelope->host, b->upload->envelope->host);
}

/* Each round takes two round trips to the catalog, however many chunks it has. */
static struct error *add_uploads(Transaction *transaction, GPtrArray *uploads, int64_t pack,
				 int64_t now_ns, struct attempt *attempt)
{
	g_autoptr(GPtrArray) waiting = g_ptr_array_new_with_free_func(entry_free);
	for (unsigned i = 0; i < uploads->len; i++) {
		struct entry entry = { transaction, uploads->pdata[i], pack, now_ns, attempt };
		g_ptr_array_add(waiting, g_memdup2(&entry, sizeof(entry)));
	}
	/* All collectors lock hosts in this order, so they cannot deadlock. */
	g_ptr_array_sort(waiting, compare_hosts);
	TRY(step_all(waiting, lock_host));
	while (waiting->len) {
		g_autoptr(GPtrArray) round = take_round(waiting);
		TRY(step_all(round, prefetch_stream));
		TRY(transaction_wait(transaction));
		TRY(step_all(round, classify_and_prefetch_clocks));
		TRY(transaction_wait(transaction));
		TRY(step_all(round, write_rows));
	}
	/*
	 * A conflict or a duplicate leaves no trace, not even a host that was added to be locked.
	 */
	for (unsigned i = 0; i < uploads->len; i++) {
		const Upload *upload = uploads->pdata[i];
		if (!upload_is_new(upload))
			TRY(catalog_delete_unused_host(transaction, upload->envelope->host));
	}
	return NULL;
}

/* False if none of the uploads is a new chunk. */
static bool count_new_samples(const GPtrArray *uploads, uint64_t *samples)
{
	bool any = false;
	*samples = 0;
	for (unsigned i = 0; i < uploads->len; i++) {
		const Upload *upload = uploads->pdata[i];
		const GArray *events = upload->envelope->events;
		if (!upload_is_new(upload) || upload->envelope->dropped)
			continue;
		any = true;
		for (unsigned j = 0; j < events->len; j++)
			*samples += g_array_index(events, struct envelope_event, j).chunk.samples;
	}
	return any;
}

static struct error *try_commit(Catalog *catalog, GPtrArray *uploads, const Pack *pack,
				struct attempt *attempt, bool *pack_in_use)
{
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(catalog, attempt->kind, &transaction));
	int64_t now_ns = catalog_now(catalog, NULL);
	struct stored_object row = { .name = pack->name,
				     .level = LEVEL_PACK,
				     .size = pack->size,
				     .first_arrival = now_ns,
				     .last_arrival = now_ns };
	if (pack->name)
		TRY(catalog_add_object(transaction, &row));
	TRY(add_uploads(transaction, uploads, row.id, now_ns, attempt));

	uint64_t samples;
	bool has_new_chunks = count_new_samples(uploads, &samples);
	if (has_new_chunks)
		TRY(catalog_set_pack_samples(transaction, row.id, samples));
	else if (pack->name)
		TRY(catalog_delete_empty_pack(transaction, row.id));
	TRY(transaction_wait(transaction));
	struct error *err = transaction_commit(transaction);
	*pack_in_use = has_new_chunks && !commit_did_not_fit(err);
	return err;
}

struct error *commit_batch(Catalog *catalog, GPtrArray *uploads, const Pack *pack,
			   bool *pack_in_use)
{
	struct attempt attempt = { TRANSACTION_WRITE_ROWS };
	g_autoptr(Error) err = try_commit(catalog, uploads, pack, &attempt, pack_in_use);
	if (!attempt.needs_write)
		return g_steal_pointer(&err);

	for (unsigned i = 0; i < uploads->len; i++) {
		Upload *upload = uploads->pdata[i];
		upload->duplicate = false;
		g_clear_pointer(&upload->conflict, error_free);
		g_clear_pointer(&upload->notice, g_free);
	}
	return try_commit(catalog, uploads, pack, &(struct attempt){ TRANSACTION_WRITE },
			  pack_in_use);
}
