#include "collector/ingest/standing.h"

#include <inttypes.h>

static const char stream_sql[] =
	"SELECT h.name, s.id, s.labels, s.events, s.boot_id, s.origin_perf_ns,"
	" s.origin_wall_ns, s.cut_bytes, s.cut_ns, s.highest_sequence, s.last_sequence,"
	" s.chunks, s.whole_heads"
	" FROM streams s JOIN hosts h ON h.id = s.host WHERE s.name = $1";

enum column {
	HOST_NAME,
	STREAM_ID,
	LABELS,
	EVENTS,
	BOOT_ID,
	ORIGIN_PERF,
	ORIGIN_WALL,
	CUT_BYTES,
	CUT_NS,
	HIGHEST,
	LAST,
	CHUNKS,
	WHOLE_HEADS,
};

static void refuse(struct arrival *arrival, const char *reason)
{
	arrival->refusal =
		error_new(ERROR_CONFLICT, "chunk %" PRIu64 " of stream %s: %s",
			  arrival->envelope->sequence, arrival->envelope->stream_id, reason);
}

/* A stream that was stored before the catalog kept without_idle must be able to go on. */
static bool same_events(const char *stored, const char *arrived)
{
	if (g_str_equal(stored, arrived))
		return true;
	g_autoptr(GString) plain = g_string_new(arrived);
	g_string_replace(plain, ",\"without_idle\":true", "", 0);
	return g_str_equal(stored, plain->str);
}

/* Such chunks hold the same file as the stream's, but are cut elsewhere. */
static bool has_other_heads(const struct envelope *envelope, const struct sql_value *row)
{
	return envelope->imported && strcmp(row[HOST_NAME].text, envelope->host) == 0 &&
	       row[WHOLE_HEADS].integer != envelope->whole_heads;
}

static const char *difference_from_stream(const struct arrival *arrival,
					  const struct sql_value *row)
{
	const struct envelope *envelope = arrival->envelope;
	if (strcmp(row[HOST_NAME].text, envelope->host) != 0)
		return "the stream belongs to another host";
	if (strcmp(row[LABELS].text, arrival->labels) != 0)
		return "the stream has other labels";
	if (!same_events(row[EVENTS].text, arrival->events))
		return "the stream has other events or speeds";
	if (strcmp(row[BOOT_ID].text, envelope->boot_id) != 0)
		return "the stream comes from another boot";
	if ((uint64_t)row[CUT_BYTES].integer != envelope->cut_bytes ||
	    (uint64_t)row[CUT_NS].integer != envelope->cut_ns)
		return "the stream is cut at another size or time";
	if ((uint64_t)row[ORIGIN_PERF].integer != envelope->origin.perf_ns ||
	    row[ORIGIN_WALL].integer != envelope->origin.wall_ns)
		return "the stream starts at another time";
	return NULL;
}

static const char *conflict_with_tail(const struct envelope *envelope, const struct sql_value *row)
{
	int64_t sequence = (int64_t)envelope->sequence;
	if (envelope->last && sequence < row[HIGHEST].integer)
		return "it claims to be the last, but the stream has a later one";
	if (row[LAST].type != SQL_TYPE_NULL && sequence > row[LAST].integer)
		return "the stream ended with an earlier one";
	return NULL;
}

static struct error *compare_with_stream(void *context, const struct sql_value *row)
{
	struct standing *standing = context;
	standing->stream = row[STREAM_ID].integer;
	standing->highest_sequence = row[HIGHEST].integer;
	if (has_other_heads(standing->arrival->envelope, row)) {
		if (row[LAST].type != SQL_TYPE_NULL && row[CHUNKS].integer > row[LAST].integer)
			standing->arrival->duplicate = true;
		else
			refuse(standing->arrival,
			       "another release began this import, and cut it elsewhere: import the file again with --collector, with an agent of the collector's release");
		return NULL;
	}
	const char *reason = difference_from_stream(standing->arrival, row);
	if (!reason)
		reason = conflict_with_tail(standing->arrival->envelope, row);
	if (reason)
		refuse(standing->arrival, reason);
	return NULL;
}

static struct error *compare_with_gap(void *context, const struct sql_value *row)
{
	struct standing *standing = context;
	standing->in_gap = (uint64_t)row[1].integer >= standing->arrival->envelope->sequence;
	standing->gap_first = row[0].integer;
	standing->gap_last = row[1].integer;
	return NULL;
}

/* The row is the last run that starts at or before the chunk: its end, and the chunk's digest. */
static struct error *compare_with_run(void *context, const struct sql_value *row)
{
	struct arrival *arrival = context;
	if ((uint64_t)row[0].integer < arrival->envelope->sequence)
		return NULL;
	struct cursor digest = cursor_over(row[1].blob);
	if (arrival->envelope->dropped || cursor_u64(&digest) == arrival->digest)
		arrival->duplicate = true;
	else
		refuse(arrival, "other content is stored under this number");
	return NULL;
}

static struct error *compare_with_tombstone(void *context, const struct sql_value *row)
{
	struct standing *standing = context;
	struct arrival *arrival = standing->arrival;
	standing->has_tombstone = true;
	if (!arrival->envelope->dropped)
		return NULL;
	if (strcmp(row[0].text, arrival->counts) == 0)
		arrival->duplicate = true;
	else
		refuse(arrival, "a tombstone with other counts is stored under this number");
	return NULL;
}

struct error *standing_ask(Transaction *transaction, struct arrival *arrival,
			   struct standing *standing)
{
	*standing = (struct standing){ .arrival = arrival, .highest_sequence = -1 };
	return transaction_queue(transaction, stream_sql,
				 SQL_ARGS(SQL_TEXT(arrival->envelope->stream_id)),
				 compare_with_stream, standing);
}

/* Only a late or repeated chunk needs more than its stream's row. */
struct error *standing_settle(Transaction *transaction, struct standing *standing)
{
	struct arrival *arrival = standing->arrival;
	int64_t sequence = (int64_t)arrival->envelope->sequence;
	if (!arrival_is_new(arrival) || sequence > standing->highest_sequence)
		return NULL;

	TRY(transaction_run(transaction,
			    "SELECT first_sequence, last_sequence FROM gaps WHERE stream = $1"
			    " AND first_sequence <= $2 ORDER BY first_sequence DESC LIMIT 1",
			    SQL_ARGS(SQL_INT(standing->stream), SQL_INT(sequence)),
			    compare_with_gap, standing));
	if (standing->in_gap)
		return NULL;
	TRY(transaction_run(
		transaction,
		"SELECT last_sequence, CASE WHEN last_sequence >= $2 THEN substr(digests,"
		" CAST(($2 - first_sequence) * 8 + 1 AS INTEGER), 8) END FROM runs"
		" WHERE stream = $1 AND first_sequence <= $2"
		" ORDER BY first_sequence DESC LIMIT 1",
		SQL_ARGS(SQL_INT(standing->stream), SQL_INT(sequence)), compare_with_run, arrival));
	if (!arrival_is_new(arrival))
		return NULL;
	TRY(transaction_run(transaction,
			    "SELECT counts FROM tombstones WHERE stream = $1 AND sequence = $2",
			    SQL_ARGS(SQL_INT(standing->stream), SQL_INT(sequence)),
			    compare_with_tombstone, standing));
	/* It came once, and retention has removed it. Storing it again would count it twice. */
	if (!standing->has_tombstone)
		arrival->duplicate = true;
	return NULL;
}

struct error *standing_read(Transaction *transaction, struct arrival *arrival,
			    struct standing *standing)
{
	TRY(standing_ask(transaction, arrival, standing));
	TRY(transaction_wait(transaction));
	return standing_settle(transaction, standing);
}
