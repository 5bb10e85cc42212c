#include "collector/catalog/bursts.h"

#include "collector/catalog/sql_private.h"

#define SELECT_BURSTS                                                                              \
	"SELECT id, name, spec, scope, start_ns, end_ns, ordered_ns, ordered_by, ordered_from,"    \
	" cancelled_ns, cancelled_by, cancelled_from, counts FROM bursts"

enum {
	HOSTS_AT_ONCE = 32
};

static struct sql_value text_or_null(const char *text)
{
	return text ? SQL_TEXT(text) : SQL_NULL;
}

void stored_burst_free(StoredBurst *burst)
{
	if (!burst)
		return;
	burst_spec_free(burst->spec);
	g_free(burst->scope);
	g_free(burst->ordered.token_name);
	g_free(burst->ordered.address);
	g_free(burst->cancelled.token_name);
	g_free(burst->cancelled.address);
	g_free(burst->counts);
	g_free(burst);
}

GPtrArray *stored_bursts_new(void)
{
	return g_ptr_array_new_with_free_func((GDestroyNotify)stored_burst_free);
}

static struct burst_act act_of(const struct sql_value *row)
{
	return (struct burst_act){ row[0].integer, g_strdup(row[1].text), g_strdup(row[2].text) };
}

static struct error *take_burst(void *result, const struct sql_value *row)
{
	g_autoptr(StoredBurst) burst = g_new(StoredBurst, 1);
	*burst = (StoredBurst){
		.row = row[0].integer,
		.scope = g_strdup(row[3].text),
		.start_ns = row[4].integer,
		.end_ns = row[5].integer,
		.ordered = act_of(&row[6]),
		.cancelled = act_of(&row[9]),
		.counts = g_strdup(row[12].text),
	};
	g_strlcpy(burst->id, row[1].text, sizeof(burst->id));

	struct span text = { (const uint8_t *)row[2].text, strlen(row[2].text) };
	g_autoptr(Error) err = burst_spec_parse(text, &burst->spec);
	if (err)
		return error_new(ERROR_DAMAGED, "the catalog's burst %s cannot be read: %s",
				 burst->id, err->message);
	*(StoredBurst **)result = g_steal_pointer(&burst);
	return NULL;
}

static struct error *append_burst(void *bursts, const struct sql_value *row)
{
	StoredBurst *burst = NULL;
	TRY(take_burst(&burst, row));
	g_ptr_array_add(bursts, burst);
	return NULL;
}

struct error *catalog_get_burst_revision(Transaction *transaction, int64_t *revision)
{
	*revision = 0;
	return transaction_get(transaction, "SELECT MAX(revision) FROM bursts", SQL_NO_ARGS,
			       revision);
}

struct error *catalog_find_burst(Transaction *transaction, const char *id, StoredBurst **burst)
{
	return transaction_run(transaction, SELECT_BURSTS " WHERE name = $1",
			       SQL_ARGS(SQL_TEXT(id)), take_burst, burst);
}

struct error *catalog_find_burst_by_key(Transaction *transaction, const char *key,
					StoredBurst **burst)
{
	return transaction_run(transaction, SELECT_BURSTS " WHERE order_key = $1",
			       SQL_ARGS(SQL_TEXT(key)), take_burst, burst);
}

struct error *catalog_list_active_bursts(Transaction *transaction, int64_t time_ns,
					 GPtrArray *bursts)
{
	return transaction_run(transaction,
			       SELECT_BURSTS " WHERE end_ns > $1 AND cancelled_ns IS NULL"
					     " ORDER BY start_ns, name",
			       SQL_ARGS(SQL_INT(time_ns)), append_burst, bursts);
}

struct error *catalog_list_bursts(Transaction *transaction, int64_t from_ns, int64_t to_ns,
				  int64_t before_row, unsigned limit, GPtrArray *bursts)
{
	return transaction_run(
		transaction,
		SELECT_BURSTS " WHERE end_ns >= $1 AND ordered_ns < $2 AND id < $3"
			      " ORDER BY id DESC LIMIT $4",
		SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns), SQL_INT(before_row), SQL_INT(limit)),
		append_burst, bursts);
}

struct error *catalog_list_unsettled_bursts(Transaction *transaction, int64_t time_ns,
					    unsigned limit, GPtrArray *bursts)
{
	return transaction_run(transaction,
			       SELECT_BURSTS
			       " WHERE end_ns < $1 AND counts IS NULL ORDER BY end_ns LIMIT $2",
			       SQL_ARGS(SQL_INT(time_ns), SQL_INT(limit)), append_burst, bursts);
}

struct error *catalog_add_burst(Transaction *transaction, StoredBurst *burst, const char *key)
{
	g_autoptr(json_t) object = burst_spec_to_json(burst->spec);
	g_autofree char *spec = json_dumps(object, JSON_COMPACT);

	return transaction_get(
		transaction,
		"INSERT INTO bursts (name, spec, scope, order_key, ordered_ns, ordered_by,"
		" ordered_from, revision, start_ns, end_ns)"
		" VALUES ($1, $2, $3, $4, $5, $6, $7, 0, 0, 0) RETURNING id",
		SQL_ARGS(SQL_TEXT(burst->id), SQL_TEXT(spec), SQL_TEXT(burst->scope),
			 text_or_null(key), SQL_INT(burst->ordered.time_ns),
			 text_or_null(burst->ordered.token_name),
			 text_or_null(burst->ordered.address)),
		&burst->row);
}

struct error *catalog_update_burst(Transaction *transaction, const StoredBurst *burst,
				   int64_t now_ns)
{
	const struct burst_act *cancelled = &burst->cancelled;
	int64_t revision = 0;

	/* From the time, so that it also passes those of rows that are gone. */
	TRY(catalog_get_burst_revision(transaction, &revision));
	return transaction_run(
		transaction,
		"UPDATE bursts SET revision = $2, start_ns = $3, end_ns = $4, cancelled_ns = $5,"
		" cancelled_by = $6, cancelled_from = $7 WHERE id = $1",
		SQL_ARGS(SQL_INT(burst->row), SQL_INT(MAX(revision + 1, now_ns)),
			 SQL_INT(burst->start_ns), SQL_INT(burst->end_ns),
			 cancelled->time_ns ? SQL_INT(cancelled->time_ns) : SQL_NULL,
			 text_or_null(cancelled->token_name), text_or_null(cancelled->address)),
		NULL, NULL);
}

struct error *catalog_choose_burst_hosts(Transaction *transaction, int64_t burst, GHashTable *hosts,
					 int64_t now_ns)
{
	unsigned count = 0;
	g_autofree const char **names =
		(const char **)g_hash_table_get_keys_as_array(hosts, &count);
	struct sql_value values[2 + HOSTS_AT_ONCE] = { SQL_INT(burst), SQL_INT(now_ns) };

	for (unsigned first = 0; first < count; first += HOSTS_AT_ONCE) {
		for (unsigned i = 0; i < HOSTS_AT_ONCE; i++)
			values[2 + i] = SQL_TEXT(names[MIN(first + i, count - 1)]);
		TRY(transaction_run(
			transaction,
			"INSERT INTO burst_hosts (burst, written_ns, host, agent)"
			" SELECT $1, $2, column1, '' FROM (VALUES"
			" ($3), ($4), ($5), ($6), ($7), ($8), ($9), ($10), ($11), ($12), ($13),"
			" ($14), ($15), ($16), ($17), ($18), ($19), ($20), ($21), ($22), ($23),"
			" ($24), ($25), ($26), ($27), ($28), ($29), ($30), ($31), ($32), ($33),"
			" ($34)"
			") AS names WHERE true ON CONFLICT DO NOTHING",
			(struct sql_arguments){ values, G_N_ELEMENTS(values) }, NULL, NULL));
	}
	return transaction_wait(transaction);
}

struct error *catalog_unchoose_burst_host(Transaction *transaction, int64_t burst, const char *host)
{
	return transaction_run(
		transaction,
		"DELETE FROM burst_hosts WHERE burst = $1 AND host = $2 AND agent = ''",
		SQL_ARGS(SQL_INT(burst), SQL_TEXT(host)), NULL, NULL);
}

struct error *catalog_settle_burst(Transaction *transaction, int64_t burst, const char *counts,
				   int64_t host_count)
{
	return transaction_run(
		transaction, "UPDATE bursts SET counts = $2, host_count = $3 WHERE id = $1",
		SQL_ARGS(SQL_INT(burst), SQL_TEXT(counts), SQL_INT(host_count)), NULL, NULL);
}

struct error *catalog_delete_host_from_bursts(Transaction *transaction, const char *host)
{
	struct sql_arguments name = SQL_ARGS(SQL_TEXT(host));

	TRY(transaction_run(transaction,
			    "UPDATE bursts SET counts = NULL WHERE EXISTS"
			    " (SELECT 1 FROM burst_hosts WHERE burst = bursts.id AND host = $1)",
			    name, NULL, NULL));
	return transaction_run(
		transaction,
		"DELETE FROM burst_hosts WHERE burst IN (SELECT id FROM bursts) AND host = $1",
		name, NULL, NULL);
}

struct error *catalog_expire_bursts(Transaction *transaction,
				    const struct burst_retention *retention, bool *found)
{
	/* A standing rule outlives the hosts of a fleet that scales. */
	TRY(transaction_run(
		transaction,
		"DELETE FROM burst_hosts WHERE burst IN (SELECT id FROM bursts"
		" WHERE end_ns = $2 AND start_ns < $1) AND written_ns < $1 AND NOT EXISTS"
		" (SELECT 1 FROM hosts WHERE name = burst_hosts.host AND last_seen >= $1)",
		SQL_ARGS(SQL_INT(retention->before_ns), SQL_INT(BURST_NO_END)), NULL, NULL));
	return transaction_find(
		transaction,
		"DELETE FROM bursts WHERE id IN (SELECT id FROM (SELECT id, end_ns,"
		" COUNT(*) OVER later AS number, SUM(host_count) OVER later AS hosts"
		" FROM bursts WHERE counts IS NOT NULL WINDOW later AS (ORDER BY end_ns DESC, id DESC))"
		" AS settled WHERE end_ns < $1 OR number > $2 OR hosts > $3"
		" ORDER BY end_ns LIMIT 4) RETURNING 1",
		SQL_ARGS(SQL_INT(retention->before_ns), SQL_INT(retention->bursts_max),
			 SQL_INT(retention->hosts_max)),
		found);
}

struct error *catalog_put_burst_report(Transaction *transaction, const char *host,
				       const char *agent, const struct order_report *report,
				       int64_t received_ns)
{
	g_autoptr(json_t) list = report->groups ? burst_groups_to_json(report->groups) : NULL;
	g_autofree char *groups = list ? json_dumps(list, JSON_COMPACT) : NULL;

	/* A slow collector may commit a report that its agent has since replaced through another.
	 */
	return transaction_queue(
		transaction,
		"INSERT INTO burst_hosts (burst, host, agent, written_ns, state, reason, speeds,"
		" started_ns, ended_ns) SELECT id, $2, $3, $4, $5, $6, $7, $8, $9 FROM bursts"
		" WHERE name = $1 ON CONFLICT (burst, host, agent) DO UPDATE SET written_ns = $4,"
		" state = $5, reason = $6, speeds = $7, started_ns = $8, ended_ns = $9"
		" WHERE burst_hosts.written_ns <= $4 OR burst_hosts.state < $5",
		SQL_ARGS(SQL_TEXT(report->id), SQL_TEXT(host), SQL_TEXT(agent),
			 SQL_INT(received_ns), SQL_INT(report->state), text_or_null(report->reason),
			 text_or_null(groups), SQL_INT(report->started_ns),
			 SQL_INT(report->ended_ns)),
		NULL, NULL);
}

struct error *catalog_unsettle_burst(Transaction *transaction, const char *id)
{
	return transaction_queue(
		transaction,
		"UPDATE bursts SET counts = NULL WHERE name = $1 AND counts IS NOT NULL",
		SQL_ARGS(SQL_TEXT(id)), NULL, NULL);
}

struct host_listing {
	burst_host_handler *handler;
	void *context;
};

static struct error *pass_host_row(void *context, const struct sql_value *row)
{
	const struct host_listing *listing = context;
	const struct burst_host_row host = {
		.host = row[0].text,
		.is_report = *row[1].text != '\0',
		.written_ns = row[2].integer,
		.state = CLAMP(row[3].integer, ORDER_WAITING, ORDER_UNREACHABLE),
		.reason = row[4].text,
		.groups = row[5].text,
		.started_ns = row[6].integer,
		.ended_ns = row[7].integer,
	};

	return listing->handler(listing->context, &host);
}

struct error *catalog_list_burst_hosts(Transaction *transaction, int64_t burst,
				       burst_host_handler *handler, void *context)
{
	return transaction_run(
		transaction,
		"SELECT host, agent, written_ns, state, reason, speeds, started_ns, ended_ns"
		" FROM burst_hosts WHERE burst = $1 ORDER BY host, agent",
		SQL_ARGS(SQL_INT(burst)), pass_host_row,
		&(struct host_listing){ handler, context });
}

static struct error *add_name(void *hosts, const struct sql_value *row)
{
	g_hash_table_add(hosts, g_strdup(row[0].text));
	return NULL;
}

struct error *catalog_list_chosen_hosts(Transaction *transaction, int64_t burst, GHashTable *hosts)
{
	return transaction_run(transaction,
			       "SELECT host FROM burst_hosts WHERE burst = $1 AND agent = ''",
			       SQL_ARGS(SQL_INT(burst)), add_name, hosts);
}

struct stream_listing {
	live_stream_handler *handler;
	void *context;
};

static struct error *pass_live_stream(void *context, const struct sql_value *row)
{
	const struct stream_listing *listing = context;

	return listing->handler(listing->context, row[0].text, row[1].text);
}

struct error *catalog_list_live_streams(Transaction *transaction, int64_t now_ns,
					const struct liveness *liveness,
					live_stream_handler *handler, void *context)
{
	/* The hosts are narrowed first, since ended streams have no index by time. */
	return transaction_run(
		transaction,
		"WITH recording AS (SELECT host, labels FROM streams WHERE last_sequence IS NULL"
		" AND boot_id <> '' AND ($1 - last_arrival) / 3 < cut_ns),"
		" between_streams AS (SELECT id FROM hosts WHERE last_seen > $3"
		" EXCEPT SELECT host FROM recording)"
		" SELECT h.name, s.labels FROM (SELECT host, labels FROM recording UNION ALL"
		" SELECT host, labels FROM streams WHERE host IN (SELECT id FROM between_streams)"
		" AND boot_id <> '' AND $2 - last_arrival < cut_ns) AS s"
		" JOIN hosts h ON h.id = s.host",
		SQL_ARGS(SQL_INT(now_ns - liveness->open_slack_ns),
			 SQL_INT(now_ns - liveness->ended_slack_ns), SQL_INT(now_ns - NS_PER_HOUR)),
		pass_live_stream, &(struct stream_listing){ handler, context });
}
