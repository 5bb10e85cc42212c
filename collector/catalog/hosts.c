#include "collector/catalog/hosts.h"

#include "collector/catalog/sql_private.h"

/* Whatever counts a chunk claims, no sum overflows in the database. */
#define COUNTER_MASK ((UINT64_C(1) << 62) - 1)
#define SQL_COUNTER(value) SQL_INT((value)&COUNTER_MASK)

struct error *catalog_lock_host(Transaction *transaction, const char *name, int64_t now_ns,
				int64_t *id)
{
	return transaction_queue(
		transaction,
		"INSERT INTO hosts (name, last_seen) VALUES ($1, $2)"
		" ON CONFLICT (name) DO UPDATE SET last_seen = hosts.last_seen RETURNING id",
		SQL_ARGS(SQL_TEXT(name), SQL_INT(now_ns)), sql_take_integer, id);
}

struct error *catalog_delete_unused_host(Transaction *transaction, const char *name)
{
	return transaction_run(transaction,
			       "DELETE FROM hosts WHERE name = $1 AND"
			       " NOT EXISTS (SELECT 1 FROM streams WHERE host = hosts.id)",
			       SQL_ARGS(SQL_TEXT(name)), NULL, NULL);
}

struct error *catalog_add_host_counters(Transaction *transaction, int64_t host, int64_t now_ns,
					const struct host_counters *counters)
{
	return transaction_run(
		transaction,
		"UPDATE hosts SET last_seen = $2, samples = (samples + $3) & $8,"
		" lost_events = (lost_events + $4) & $8, lost_samples = (lost_samples + $5) & $8,"
		" dropped_samples = (dropped_samples + $6) & $8,"
		" recovered_samples = (recovered_samples + $7) & $8,"
		" unsampled_ns = (unsampled_ns + $9) & $8 WHERE id = $1",
		SQL_ARGS(SQL_INT(host), SQL_INT(now_ns), SQL_COUNTER(counters->samples),
			 SQL_COUNTER(counters->lost_events), SQL_COUNTER(counters->lost_samples),
			 SQL_COUNTER(counters->dropped_samples),
			 SQL_COUNTER(counters->recovered_samples), SQL_INT(COUNTER_MASK),
			 SQL_COUNTER(counters->unsampled_ns)),
		NULL, NULL);
}

struct error *catalog_set_host_status(Transaction *transaction, int64_t host, const char *status,
				      int64_t time_ns, const char *boot_id, uint64_t origin_perf_ns)
{
	return transaction_run(
		transaction,
		"UPDATE hosts SET status = $2, status_ns = $3 WHERE id = $1 AND status_ns <= $3"
		" AND NOT EXISTS (SELECT 1 FROM streams WHERE host = $1 AND boot_id = $4"
		" AND origin_perf_ns < $5 AND last_sequence IS NULL"
		" AND $3 / 2 - latest_ns / 2 < cut_ns)",
		SQL_ARGS(SQL_INT(host), SQL_TEXT(status), SQL_INT(time_ns), SQL_TEXT(boot_id),
			 SQL_INT(origin_perf_ns)),
		NULL, NULL);
}

struct error *catalog_set_host_clock(Transaction *transaction, int64_t host, int64_t offset_ns,
				     const int64_t *error_ns)
{
	return transaction_run(
		transaction,
		"UPDATE hosts SET clock_offset_ns = $2, clock_error_ns = $3 WHERE id = $1",
		SQL_ARGS(SQL_INT(host), SQL_INT(offset_ns),
			 error_ns ? SQL_INT(*error_ns) : SQL_NULL),
		NULL, NULL);
}

struct error *catalog_raise_host_clock_error(Transaction *transaction, int64_t host,
					     const int64_t *error_ns)
{
	return transaction_run(transaction,
			       "UPDATE hosts SET clock_error_ns = CASE WHEN clock_error_ns > $2"
			       " THEN clock_error_ns ELSE $2 END WHERE id = $1",
			       SQL_ARGS(SQL_INT(host), error_ns ? SQL_INT(*error_ns) : SQL_NULL),
			       NULL, NULL);
}

static const int64_t *integer_unless_null(const struct sql_value *value)
{
	return value->type == SQL_TYPE_NULL ? NULL : &value->integer;
}

#define HOST_SUMMARY_COLUMNS "h.name, h.status, h.clock_offset_ns, h.clock_error_ns"

static struct host_summary host_summary_of(const struct sql_value *row)
{
	return (struct host_summary){ row[0].text, row[1].text, integer_unless_null(&row[2]),
				      integer_unless_null(&row[3]) };
}

struct host_stream_listing {
	host_stream_handler *handler;
	void *context;
};

static struct error *pass_host_stream(void *context, const struct sql_value *row)
{
	const struct host_stream_listing *listing = context;
	struct host_stream stream = {
		.host = host_summary_of(row),
		.host_id = row[4].integer,
		.last_seen_ns = row[5].integer,
		.id = row[6].integer,
		.name = row[7].text,
		.labels = row[8].text,
		.events = row[9].text,
		.chunks = row[10].integer,
		.dropped_chunks = row[11].integer,
		.missing_chunks = row[12].integer + 1 - row[10].integer - row[11].integer,
		.has_ended = row[13].type != SQL_TYPE_NULL,
	};

	return listing->handler(listing->context, &stream);
}

struct error *catalog_list_host_streams(Transaction *transaction, host_stream_handler *handler,
					void *context)
{
	return transaction_run(
		transaction,
		"SELECT " HOST_SUMMARY_COLUMNS ", h.id, h.last_seen, s.id, s.name, s.labels,"
		" s.events, s.chunks, s.dropped_chunks, s.highest_sequence, s.last_sequence"
		" FROM hosts h JOIN streams s ON s.host = h.id WHERE s.pending = 0"
		" ORDER BY h.name, s.latest_ns DESC, s.id DESC",
		SQL_NO_ARGS, pass_host_stream, &(struct host_stream_listing){ handler, context });
}

struct agent_listing {
	agent_summary_handler *handler;
	void *context;
};

static struct error *pass_agent(void *context, const struct sql_value *row)
{
	const struct agent_listing *listing = context;
	struct agent_summary agent = {
		.host = host_summary_of(row),
		.counters.samples = row[4].integer,
		.counters.lost_events = row[5].integer,
		.counters.lost_samples = row[6].integer,
		.counters.unsampled_ns = row[7].integer,
		.counters.dropped_samples = row[8].integer,
		.counters.recovered_samples = row[9].integer,
		.last_arrival_ns = row[10].integer,
		.missing_chunks = row[11].integer,
		.labels = row[12].text,
		.cut_ns = row[13].integer,
		.is_recording = row[14].type == SQL_TYPE_NULL,
	};

	return listing->handler(listing->context, &agent);
}

struct error *catalog_list_agents(Transaction *transaction, agent_summary_handler *handler,
				  void *context)
{
	return transaction_run(
		transaction,
		"SELECT " HOST_SUMMARY_COLUMNS ", h.samples, h.lost_events, h.lost_samples,"
		" h.unsampled_ns, h.dropped_samples, h.recovered_samples, live.last_arrival,"
		" live.missing, s.labels, s.cut_ns, s.last_sequence"
		" FROM (SELECT host, MAX(last_arrival) AS last_arrival,"
		" CAST(SUM(highest_sequence + 1 - chunks - dropped_chunks) AS BIGINT) AS missing"
		" FROM streams WHERE boot_id <> '' GROUP BY host) AS live"
		" JOIN hosts h ON h.id = live.host"
		" JOIN streams s ON s.id = (SELECT id FROM streams WHERE host = h.id"
		" AND boot_id <> '' ORDER BY latest_ns DESC, id DESC LIMIT 1)",
		SQL_NO_ARGS, pass_agent, &(struct agent_listing){ handler, context });
}
