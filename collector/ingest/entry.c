#include "collector/ingest/entry.h"

#include "collector/clock/placing.h"
#include "collector/ingest/standing.h"

/* Whatever counts a chunk claims, no sum overflows in the catalog. */
#define COUNTER_MASK ((UINT64_C(1) << 62) - 1)

struct entry {
	Transaction *transaction;
	struct arrival *arrival;
	int64_t pack, now_ns;
	int64_t host;
	struct standing standing;
	Placing *placing;
	struct time_map map;
};

static void entry_free(void *data)
{
	struct entry *entry = data;
	placing_free(entry->placing);
	g_free(entry);
}

static struct error *change(const struct entry *entry, const char *sql,
			    struct sql_arguments arguments)
{
	return transaction_run(entry->transaction, sql, arguments, NULL, NULL);
}

static struct error *add_stream(struct entry *entry)
{
	const struct envelope *envelope = entry->arrival->envelope;
	return transaction_queue(
		entry->transaction,
		"INSERT INTO streams (name, host, labels, events, boot_id, origin_perf_ns,"
		" origin_wall_ns, cut_bytes, cut_ns, chunks, dropped_chunks, highest_sequence,"
		" last_arrival, whole_heads)"
		" VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 0, 0, -1, 0, $10) RETURNING id",
		SQL_ARGS(SQL_TEXT(envelope->stream_id), SQL_INT(entry->host),
			 SQL_TEXT(entry->arrival->labels), SQL_TEXT(entry->arrival->events),
			 SQL_TEXT(envelope->boot_id), SQL_INT(envelope->origin.perf_ns),
			 SQL_INT(envelope->origin.wall_ns), SQL_INT(envelope->cut_bytes),
			 SQL_INT(envelope->cut_ns), SQL_INT(envelope->whole_heads)),
		sql_take_integer, &entry->standing.stream);
}

static struct error *add_tombstone(const struct entry *entry)
{
	return change(entry,
		      "INSERT INTO tombstones (stream, sequence, start_ns, end_ns, arrival, counts)"
		      " VALUES ($1, $2, $3, $4, $5, $6)",
		      SQL_ARGS(SQL_INT(entry->standing.stream),
			       SQL_INT(entry->arrival->envelope->sequence),
			       SQL_INT(entry->map.fleet_start), SQL_INT(entry->map.fleet_end),
			       SQL_INT(entry->now_ns), SQL_TEXT(entry->arrival->counts)));
}

static struct error *add_run(const struct entry *entry)
{
	const struct arrival *arrival = entry->arrival;
	struct sql_value stream = SQL_INT(entry->standing.stream);
	struct sql_value sequence = SQL_INT(arrival->envelope->sequence);
	if (entry->standing.has_tombstone)
		TRY(change(entry, "DELETE FROM tombstones WHERE stream = $1 AND sequence = $2",
			   SQL_ARGS(stream, sequence)));

	struct span digest = { (const uint8_t *)&arrival->digest, sizeof(arrival->digest) };
	return change(
		entry,
		"INSERT INTO runs (stream, first_sequence, last_sequence, object, position, size,"
		" start_ns, end_ns, digests) VALUES ($1, $2, $2, $3, $4, $5, $6, $7, $8)",
		SQL_ARGS(stream, sequence, SQL_INT(entry->pack), SQL_INT(arrival->position),
			 SQL_INT(arrival->file.size), SQL_INT(entry->map.fleet_start),
			 SQL_INT(entry->map.fleet_end), SQL_BLOB(digest)));
}

static struct error *add_gap(const struct entry *entry, int64_t first, int64_t last)
{
	if (first > last)
		return NULL;
	return change(
		entry,
		"INSERT INTO gaps (stream, first_sequence, last_sequence) VALUES ($1, $2, $3)",
		SQL_ARGS(SQL_INT(entry->standing.stream), SQL_INT(first), SQL_INT(last)));
}

static struct error *update_gaps(const struct entry *entry)
{
	const struct standing *standing = &entry->standing;
	int64_t sequence = (int64_t)entry->arrival->envelope->sequence;
	if (!standing->in_gap)
		return add_gap(entry, standing->highest_sequence + 1, sequence - 1);
	TRY(change(entry, "DELETE FROM gaps WHERE stream = $1 AND first_sequence = $2",
		   SQL_ARGS(SQL_INT(standing->stream), SQL_INT(standing->gap_first))));
	TRY(add_gap(entry, standing->gap_first, sequence - 1));
	return add_gap(entry, sequence + 1, standing->gap_last);
}

/* A chunk that a wrong wall clock put in the future must not stay the newest until then. */
static int64_t recorded_ns(const struct entry *entry)
{
	return MIN(entry->map.fleet_end, entry->now_ns);
}

/* Any chunk may supply the target: a stream may have begun in a catalog that kept none. */
static struct error *update_stream(const struct entry *entry)
{
	const struct envelope *envelope = entry->arrival->envelope;
	int dropped = envelope->dropped ? 1 : -(int)entry->standing.has_tombstone;
	int64_t highest = MAX(entry->standing.highest_sequence, (int64_t)envelope->sequence);
	g_autofree char *target = json_dumps(envelope->target, JSON_COMPACT);
	return change(
		entry,
		"UPDATE streams SET chunks = chunks + $2, dropped_chunks = dropped_chunks + $3,"
		" highest_sequence = $4, last_sequence = coalesce($5, last_sequence),"
		" latest_ns = CASE WHEN latest_ns < $6 THEN $6 ELSE latest_ns END,"
		" last_arrival = $7, target = CASE WHEN target = '' THEN $8 ELSE target END"
		" WHERE id = $1",
		SQL_ARGS(SQL_INT(entry->standing.stream), SQL_INT(!envelope->dropped),
			 SQL_INT(dropped), SQL_INT(highest),
			 envelope->last ? SQL_INT(envelope->sequence) : SQL_NULL,
			 SQL_INT(recorded_ns(entry)), SQL_INT(entry->now_ns),
			 SQL_TEXT(target ?: "")));
}

/* An import's loss is none of the agent's, and a tombstone has told its chunk's already. */
static struct error *count_for_host(const struct entry *entry)
{
	const struct envelope *envelope = entry->arrival->envelope;
	bool recovered = entry->standing.has_tombstone;
	struct event_counts sum = { 0 };
	for (unsigned i = 0; i < envelope->events->len; i++) {
		const struct envelope_event *event =
			&g_array_index(envelope->events, struct envelope_event, i);
		if (event->internal || envelope->imported)
			continue;
		sum.samples += event->chunk.samples;
		sum.lost_events += recovered ? 0 : event->chunk.lost_events;
		sum.lost_samples += recovered ? 0 : event->chunk.lost_samples;
		sum.unsampled_ns = recovered ? 0 : MAX(sum.unsampled_ns, event->chunk.unsampled_ns);
	}
	uint64_t samples = sum.samples & COUNTER_MASK;
	return change(
		entry,
		"UPDATE hosts SET last_seen = $2, samples = (samples + $3) & $8,"
		" lost_events = (lost_events + $4) & $8, lost_samples = (lost_samples + $5) & $8,"
		" dropped_samples = (dropped_samples + $6) & $8,"
		" recovered_samples = (recovered_samples + $7) & $8,"
		" unsampled_ns = (unsampled_ns + $9) & $8 WHERE id = $1",
		SQL_ARGS(SQL_INT(entry->host), SQL_INT(entry->now_ns),
			 SQL_INT(envelope->dropped ? 0 : samples),
			 SQL_INT(sum.lost_events & COUNTER_MASK),
			 SQL_INT(sum.lost_samples & COUNTER_MASK),
			 SQL_INT(envelope->dropped ? samples : 0), SQL_INT(recovered ? samples : 0),
			 SQL_INT(COUNTER_MASK), SQL_INT(sum.unsampled_ns & COUNTER_MASK)));
}

/*
 * After an outage the newest chunk comes first, and older figures must not replace its own. Of
 * agents that run side by side the oldest speaks, or their counters would seem to jump.
 */
static struct error *update_host(const struct entry *entry)
{
	TRY(count_for_host(entry));
	const struct envelope *envelope = entry->arrival->envelope;
	if (!envelope->status)
		return NULL;
	g_autofree char *status = json_dumps(envelope->status, JSON_COMPACT);
	return change(
		entry,
		"UPDATE hosts SET status = $2, status_ns = $3 WHERE id = $1 AND status_ns <= $3"
		" AND NOT EXISTS (SELECT 1 FROM streams WHERE host = $1 AND boot_id = $4"
		" AND origin_perf_ns < $5 AND last_sequence IS NULL"
		" AND $3 / 2 - latest_ns / 2 < cut_ns)",
		SQL_ARGS(SQL_INT(entry->host), SQL_TEXT(status), SQL_INT(recorded_ns(entry)),
			 SQL_TEXT(envelope->boot_id), SQL_INT(envelope->origin.perf_ns)));
}

/* The host's row is this transaction's from now on, and with it all rows of the host's streams. */
static struct error *lock_host(struct entry *entry)
{
	return transaction_queue(
		entry->transaction,
		"INSERT INTO hosts (name, last_seen) VALUES ($1, $2)"
		" ON CONFLICT (name) DO UPDATE SET last_seen = hosts.last_seen RETURNING id",
		SQL_ARGS(SQL_TEXT(entry->arrival->envelope->host), SQL_INT(entry->now_ns)),
		sql_take_integer, &entry->host);
}

static struct error *ask_standing(struct entry *entry)
{
	return standing_ask(entry->transaction, entry->arrival, &entry->standing);
}

/* A new stream has no id yet, and no chunks to look for either. */
static struct error *ask_place(struct entry *entry)
{
	TRY(standing_settle(entry->transaction, &entry->standing));
	if (!arrival_is_new(entry->arrival))
		return NULL;
	entry->placing = placing_new(entry->host, entry->arrival->envelope, entry->arrival->clock);
	TRY(placing_ask(entry->placing, entry->transaction, entry->standing.stream));
	return entry->standing.stream ? NULL : add_stream(entry);
}

static struct error *write_rows(struct entry *entry)
{
	if (!arrival_is_new(entry->arrival))
		return NULL;
	TRY(placing_settle(entry->placing, entry->transaction, entry->standing.stream,
			   &entry->map));
	TRY(entry->arrival->envelope->dropped ? add_tombstone(entry) : add_run(entry));
	TRY(update_gaps(entry));
	TRY(update_stream(entry));
	return update_host(entry);
}

/* A refused chunk leaves no trace, not even the row that was made to be locked. */
static struct error *forget_unused_host(Transaction *transaction, const struct arrival *arrival)
{
	if (!arrival->refusal)
		return NULL;
	return transaction_run(transaction,
			       "DELETE FROM hosts WHERE name = $1 AND"
			       " NOT EXISTS (SELECT 1 FROM streams WHERE host = hosts.id)",
			       SQL_ARGS(SQL_TEXT(arrival->envelope->host)), NULL, NULL);
}

static struct error *step_all(GPtrArray *entries, struct error *(*step)(struct entry *entry))
{
	for (unsigned i = 0; i < entries->len; i++)
		TRY(step(entries->pdata[i]));
	return NULL;
}

/* Takes from waiting the entries that share no row with an earlier one. */
static GPtrArray *take_wave(GPtrArray *waiting)
{
	g_autoptr(GHashTable) hosts = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) streams = g_hash_table_new(g_str_hash, g_str_equal);
	GPtrArray *wave = g_ptr_array_new_with_free_func(entry_free);
	for (unsigned i = 0; i < waiting->len;) {
		const struct envelope *envelope =
			((struct entry *)waiting->pdata[i])->arrival->envelope;
		bool first_of_host = g_hash_table_add(hosts, (char *)envelope->host);
		if (g_hash_table_add(streams, (char *)envelope->stream_id) && first_of_host)
			g_ptr_array_add(wave, g_ptr_array_steal_index(waiting, i));
		else
			i++;
	}
	return wave;
}

static int compare_hosts(const void *first, const void *second)
{
	const struct entry *a = *(struct entry *const *)first;
	const struct entry *b = *(struct entry *const *)second;
	return strcmp(a->arrival->envelope->host, b->arrival->envelope->host);
}

/* A wave costs two round trips to the catalog, however many chunks it has. */
struct error *entries_add(Transaction *transaction, GPtrArray *arrivals, int64_t pack,
			  int64_t now_ns)
{
	g_autoptr(GPtrArray) waiting = g_ptr_array_new_with_free_func(entry_free);
	for (unsigned i = 0; i < arrivals->len; i++) {
		struct entry entry = { transaction, arrivals->pdata[i], pack, now_ns };
		g_ptr_array_add(waiting, g_memdup2(&entry, sizeof(entry)));
	}
	/* All collectors lock hosts in this order, so none waits for another that waits for it. */
	g_ptr_array_sort(waiting, compare_hosts);
	TRY(step_all(waiting, lock_host));
	while (waiting->len) {
		g_autoptr(GPtrArray) wave = take_wave(waiting);
		TRY(step_all(wave, ask_standing));
		TRY(transaction_wait(transaction));
		TRY(step_all(wave, ask_place));
		TRY(transaction_wait(transaction));
		TRY(step_all(wave, write_rows));
	}
	for (unsigned i = 0; i < arrivals->len; i++)
		TRY(forget_unused_host(transaction, arrivals->pdata[i]));
	return NULL;
}
