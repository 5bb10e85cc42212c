#include "collector/catalog/pods.h"

#include <xxhash.h>

#include "collector/catalog/pod_labels.h"
#include "collector/catalog/sql_private.h"
#include "shared/units.h"

#define POD_ARGS(pod) SQL_INT((pod).host), SQL_TEXT((pod).uid)
#define OF_POD " WHERE host = $1 AND uid = $2"
#define OF_POD_BY_TIME OF_POD " AND distance_ns >= 0" /* for the index pod_label_history */
#define SQL_HOUR(time_ns) SQL_INT((time_ns) / NS_PER_HOUR)

int64_t pod_container_hash(const char *id)
{
	return (int64_t)XXH3_64bits(id, strlen(id));
}

static struct error *take_stored_pod(void *stored, const struct sql_value *row)
{
	*(struct stored_pod *)stored = (struct stored_pod){ true, row[0].integer, row[1].integer,
							    row[2].integer, row[3].integer };
	return NULL;
}

struct error *catalog_prefetch_pod(Transaction *transaction, struct pod_key pod,
				   struct stored_pod *stored)
{
	*stored = (struct stored_pod){ 0 };
	return transaction_queue(transaction,
				 "SELECT digest, labels_digest, first_ns, last_ns FROM pods" OF_POD,
				 SQL_ARGS(POD_ARGS(pod)), take_stored_pod, stored);
}

struct error *catalog_count_pods(Transaction *transaction, int64_t host, int64_t time_ns,
				 int64_t *count)
{
	return transaction_get(transaction,
			       "SELECT COUNT(*) FROM pods WHERE host = $1 AND last_hour = $2",
			       SQL_ARGS(SQL_INT(host), SQL_HOUR(time_ns)), count);
}

struct error *catalog_set_pod(Transaction *transaction, int64_t host, const struct pod_row *names,
			      const struct stored_pod *stored)
{
	return transaction_run(
		transaction,
		"INSERT INTO pods (host, uid, namespace, name, workload, digest, labels_digest,"
		" first_ns, last_ns, last_hour) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)"
		" ON CONFLICT (host, uid) DO UPDATE SET digest = $6, labels_digest = $7,"
		" first_ns = $8, last_ns = $9, last_hour = $10",
		SQL_ARGS(SQL_INT(host), SQL_TEXT(names->uid), SQL_TEXT(names->namespace),
			 SQL_TEXT(names->name), SQL_TEXT(names->workload), SQL_INT(stored->digest),
			 SQL_INT(stored->labels_digest), SQL_INT(stored->first_ns),
			 SQL_INT(stored->last_ns), SQL_HOUR(stored->last_ns)),
		NULL, NULL);
}

struct error *catalog_extend_pod(Transaction *transaction, struct pod_key pod,
				 const struct stored_pod *before, const struct stored_pod *after)
{
	/* SQLite rewrites the index if a statement so much as names one of its columns. */
	if (before->first_ns == after->first_ns &&
	    before->last_ns / NS_PER_HOUR == after->last_ns / NS_PER_HOUR)
		return transaction_run(transaction, "UPDATE pods SET last_ns = $3" OF_POD,
				       SQL_ARGS(POD_ARGS(pod), SQL_INT(after->last_ns)), NULL,
				       NULL);
	return transaction_run(transaction,
			       "UPDATE pods SET first_ns = $3, last_ns = $4, last_hour = $5" OF_POD,
			       SQL_ARGS(POD_ARGS(pod), SQL_INT(after->first_ns),
					SQL_INT(after->last_ns), SQL_HOUR(after->last_ns)),
			       NULL, NULL);
}

struct error *catalog_count_pod_containers(Transaction *transaction, struct pod_key pod,
					   int64_t *count)
{
	return transaction_get(transaction, "SELECT COUNT(*) FROM pod_containers" OF_POD,
			       SQL_ARGS(POD_ARGS(pod)), count);
}

struct error *catalog_add_pod_container(Transaction *transaction, struct pod_key pod,
					const char *id, const char *name)
{
	return transaction_run(
		transaction,
		"INSERT INTO pod_containers (host, uid, container, name) VALUES ($1, $2, $3, $4)"
		" ON CONFLICT DO NOTHING",
		SQL_ARGS(POD_ARGS(pod), SQL_INT(pod_container_hash(id)), SQL_TEXT(name)), NULL,
		NULL);
}

struct error *catalog_add_pod_labels(Transaction *transaction, struct pod_key pod,
				     const struct pod_labels_row *row)
{
	return transaction_run(
		transaction,
		"INSERT INTO pod_labels (host, uid, digest, since_ns, distance_ns, changed, labels)"
		" VALUES ($1, $2, $3, $4, $5, '', $6) ON CONFLICT (host, uid, digest) DO UPDATE"
		" SET since_ns = $4, distance_ns = $5"
		" WHERE (pod_labels.distance_ns, pod_labels.since_ns) > ($5, $4)",
		SQL_ARGS(POD_ARGS(pod), SQL_INT(row->digest), SQL_INT(row->since_ns),
			 SQL_INT(row->distance_ns), SQL_TEXT(row->labels)),
		NULL, NULL);
}

static struct error *keep_earlier(void *context, const struct sql_value *row)
{
	int64_t *earliest_ns = context;

	*earliest_ns = MIN(*earliest_ns, row[0].integer);
	return NULL;
}

struct error *catalog_prefetch_pod_labels_time(Transaction *transaction, struct pod_key pod,
					       int64_t digest, int64_t *earliest_ns)
{
	return transaction_queue(
		transaction, "SELECT since_ns FROM pod_labels" OF_POD " AND digest = $3",
		SQL_ARGS(POD_ARGS(pod), SQL_INT(digest)), keep_earlier, earliest_ns);
}

/* A row of labels whose previous row has changed. */
struct link {
	int64_t digest;
	struct sql_value previous;
	char *changed;
};

static void link_clear(void *link)
{
	g_free(((struct link *)link)->changed);
}

static struct error *take_link(void *links, const struct sql_value *row)
{
	struct link link = { row[0].integer, SQL_NULL,
			     pod_labels_diff(row[3].text ?: row[2].text, row[2].text) };

	if (row[1].type != SQL_TYPE_NULL)
		link.previous = SQL_INT(row[1].integer);
	g_array_append_val(links, link);
	return NULL;
}

/* Links so many rows from from_ns on. The row with the digest 0 may have changed its labels. */
static struct error *link_labels(Transaction *transaction, struct pod_key pod, int64_t from_ns,
				 int64_t rows)
{
	g_autoptr(GArray) links = g_array_new(false, false, sizeof(struct link));

	g_array_set_clear_func(links, link_clear);
	TRY(transaction_run(
		transaction,
		"SELECT digest, prior, (SELECT labels FROM pod_labels" OF_POD
		" AND digest = history.digest), (SELECT labels FROM pod_labels" OF_POD
		" AND digest = prior) FROM (SELECT digest, previous, since_ns,"
		" LAG(digest) OVER (ORDER BY since_ns, digest) AS prior FROM"
		" (SELECT digest, previous, since_ns FROM pod_labels" OF_POD_BY_TIME
		" AND since_ns >= COALESCE((SELECT MAX(since_ns) FROM pod_labels" OF_POD_BY_TIME
		" AND since_ns < $3), $3) ORDER BY since_ns, digest LIMIT $4) AS part) AS history"
		" WHERE since_ns >= $3"
		" AND (COALESCE(previous, digest) <> COALESCE(prior, digest) OR prior = 0)",
		SQL_ARGS(POD_ARGS(pod), SQL_INT(from_ns), SQL_INT(rows)), take_link, links));
	for (unsigned i = 0; i < links->len; i++) {
		const struct link *link = &g_array_index(links, struct link, i);

		TRY(transaction_run(transaction,
				    "UPDATE pod_labels SET previous = $4, changed = $5" OF_POD
				    " AND digest = $3",
				    SQL_ARGS(POD_ARGS(pod), SQL_INT(link->digest), link->previous,
					     SQL_TEXT(link->changed)),
				    NULL, NULL));
	}
	return NULL;
}

static struct error *keep_common_labels(void *context, const struct sql_value *row)
{
	char **common = context;
	g_autofree char *so_far = *common;

	*common = pod_labels_intersect(so_far ?: row[0].text, row[0].text);
	return NULL;
}

/* One row with the digest 0 takes their place. It has only the labels that all of them had. */
static struct error *forget_oldest_labels(Transaction *transaction, struct pod_key pod)
{
	g_autofree char *common = NULL;
	int64_t since_ns = INT64_MIN;

	TRY(transaction_get(transaction,
			    "SELECT since_ns FROM pod_labels" OF_POD_BY_TIME
			    " ORDER BY since_ns DESC LIMIT 1 OFFSET $3",
			    SQL_ARGS(POD_ARGS(pod), SQL_INT(POD_LABEL_ROWS_MAX)), &since_ns));
	if (since_ns == INT64_MIN)
		return NULL;
	TRY(transaction_run(
		transaction,
		"DELETE FROM pod_labels" OF_POD_BY_TIME " AND since_ns <= $3 RETURNING labels",
		SQL_ARGS(POD_ARGS(pod), SQL_INT(since_ns)), keep_common_labels, &common));
	TRY(transaction_run(transaction,
			    "DELETE FROM pod_labels" OF_POD " AND digest = 0 RETURNING labels",
			    SQL_ARGS(POD_ARGS(pod)), keep_common_labels, &common));
	TRY(catalog_add_pod_labels(
		transaction, pod,
		&(struct pod_labels_row){ .since_ns = since_ns, .labels = common }));
	return link_labels(transaction, pod, since_ns, 2);
}

struct error *catalog_link_pod_labels(Transaction *transaction, struct pod_key pod, int64_t from_ns)
{
	TRY(forget_oldest_labels(transaction, pod));
	return link_labels(transaction, pod, from_ns, INT32_MAX);
}

struct error *catalog_add_pod_label_name(Transaction *transaction, int64_t host, const char *name,
					 int64_t first_ns, int64_t last_ns)
{
	return transaction_run(
		transaction,
		"INSERT INTO pod_label_names AS old (host, name, first_ns, last_hour)"
		" VALUES ($1, $2, $3, $4) ON CONFLICT (host, name) DO UPDATE"
		" SET first_ns = CASE WHEN old.first_ns < $3 THEN old.first_ns ELSE $3 END,"
		" last_hour = CASE WHEN old.last_hour > $4 THEN old.last_hour ELSE $4 END"
		" WHERE old.first_ns > $3 OR old.last_hour < $4",
		SQL_ARGS(SQL_INT(host), SQL_TEXT(name), SQL_INT(first_ns), SQL_HOUR(last_ns)), NULL,
		NULL);
}

/* With search_arguments(). SQLite joins in the order that CROSS JOIN has. */
#define OF_HOSTS " WHERE h.name IN " SQL_ID_LIST
#define IN_HOURS OF_HOSTS " AND p.host = h.id AND p.last_hour >= $33 AND p.first_ns <= $34"
#define IN_TIME IN_HOURS " AND p.last_ns >= $35"
#define BY_UID " WHERE h.name = $1 AND p.host = h.id AND p.uid = $2"
#define FROM_PODS " FROM hosts h CROSS JOIN pods p"
#define OF_THAT_POD " AND c.host = p.host AND c.uid = p.uid"

#define SELECT_PODS(where) "SELECT h.name, p.uid, p.namespace, p.name, p.workload" FROM_PODS where
#define SELECT_CONTAINERS(where)                                                                   \
	"SELECT h.name, p.uid, c.container, c.name" FROM_PODS                                      \
	" CROSS JOIN pod_containers c" where OF_THAT_POD
#define SELECT_LABELS(where)                                                                       \
	"SELECT h.name, p.uid, c.digest, c.since_ns, c.labels" FROM_PODS                           \
	" CROSS JOIN pod_labels c" where OF_THAT_POD " AND (c.previous IS NULL OR c.changed > '')"

enum {
	HOST_ARGUMENTS = CATALOG_IDS_AT_ONCE,
	HOUR_ARGUMENTS = HOST_ARGUMENTS + 2,
	TIME_ARGUMENTS = HOUR_ARGUMENTS + 1,
};

static struct sql_arguments search_arguments(const struct pod_search *search, size_t count,
					     struct sql_value values[TIME_ARGUMENTS])
{
	for (size_t i = 0; i < HOST_ARGUMENTS; i++)
		values[i] = SQL_TEXT(search->hosts[MIN(i, search->host_count - 1)]);
	values[HOST_ARGUMENTS] = SQL_HOUR(search->from_ns);
	values[HOST_ARGUMENTS + 1] = SQL_INT(search->to_ns);
	values[HOUR_ARGUMENTS] = SQL_INT(search->from_ns);
	if (search->uid)
		values[1] = SQL_TEXT(search->uid);
	return (struct sql_arguments){ values, search->uid ? 2 : count };
}

static struct error *pass_pod(void *context, const struct sql_value *row)
{
	const struct pod_handlers *handlers = context;

	return handlers->pod(handlers->context,
			     &(struct pod_row){ row[0].text, row[1].text, row[2].text, row[3].text,
						row[4].text });
}

static struct error *pass_container(void *context, const struct sql_value *row)
{
	const struct pod_handlers *handlers = context;

	return handlers->container(handlers->context, row[0].text, row[1].text, row[2].integer,
				   row[3].text);
}

static struct error *pass_labels(void *context, const struct sql_value *row)
{
	const struct pod_handlers *handlers = context;

	return handlers->labels(
		handlers->context, row[0].text, row[1].text,
		&(struct pod_labels_row){ row[2].integer, row[3].integer, .labels = row[4].text });
}

struct error *catalog_list_pods(Transaction *transaction, const struct pod_search *search,
				const struct pod_handlers *handlers)
{
	struct sql_value values[TIME_ARGUMENTS];
	struct sql_arguments arguments = search_arguments(search, TIME_ARGUMENTS, values);

	TRY(transaction_run(transaction, search->uid ? SELECT_PODS(BY_UID) : SELECT_PODS(IN_TIME),
			    arguments, pass_pod, (void *)handlers));
	/* The index alone tells the hours, so these two need not read the pods' rows again. */
	arguments = search_arguments(search, HOUR_ARGUMENTS, values);
	if (handlers->container)
		TRY(transaction_run(transaction,
				    search->uid ? SELECT_CONTAINERS(BY_UID)
						: SELECT_CONTAINERS(IN_HOURS),
				    arguments, pass_container, (void *)handlers));
	if (!handlers->labels)
		return NULL;
	return transaction_run(transaction,
			       search->uid ? SELECT_LABELS(BY_UID) : SELECT_LABELS(IN_HOURS),
			       arguments, pass_labels, (void *)handlers);
}

struct error *catalog_list_hosts_with_pods(Transaction *transaction,
					   const struct pod_search *search, GPtrArray *hosts)
{
	struct sql_value values[TIME_ARGUMENTS];

	return transaction_run(transaction,
			       "SELECT name FROM hosts h" OF_HOSTS
			       " AND (SELECT 1 FROM pods WHERE host = h.id LIMIT 1) = 1",
			       search_arguments(search, HOST_ARGUMENTS, values), sql_take_text,
			       hosts);
}

struct error *catalog_list_pod_label_names(Transaction *transaction,
					   const struct pod_search *search, GPtrArray *names)
{
	struct sql_value values[TIME_ARGUMENTS];

	return transaction_run(
		transaction,
		"SELECT DISTINCT p.name FROM hosts h CROSS JOIN pod_label_names p" IN_HOURS,
		search_arguments(search, HOUR_ARGUMENTS, values), sql_take_text, names);
}

struct recent_listing {
	recent_pod_handler *handler;
	void *context;
};

static struct error *pass_recent_pod(void *context, const struct sql_value *row)
{
	const struct recent_listing *listing = context;
	const struct pod_row pod = { row[0].text, row[1].text, row[2].text, row[3].text,
				     row[4].text };

	return listing->handler(listing->context, &pod, row[5].integer, row[6].integer);
}

struct error *catalog_list_recent_pods(Transaction *transaction, int64_t from_ns,
				       recent_pod_handler *handler, void *context)
{
	return transaction_run(
		transaction,
		"SELECT h.name, p.uid, p.namespace, p.name, p.workload, first_ns, last_ns" FROM_PODS
		" WHERE p.host = h.id AND last_hour >= $1 AND last_ns >= $2 ORDER BY first_ns",
		SQL_ARGS(SQL_HOUR(from_ns), SQL_INT(from_ns)), pass_recent_pod,
		&(struct recent_listing){ handler, context });
}

struct change_listing {
	label_change_handler *handler;
	void *context;
};

static struct error *pass_change(void *context, const struct sql_value *row)
{
	const struct change_listing *listing = context;

	return listing->handler(listing->context, row[0].text, row[1].integer, row[2].text);
}

struct error *catalog_list_pod_label_changes(Transaction *transaction, int64_t from_ns,
					     int64_t to_ns, label_change_handler *handler,
					     void *context)
{
	return transaction_run(
		transaction,
		"SELECT h.name, since_ns, changed FROM pod_labels CROSS JOIN hosts h WHERE h.id = host"
		" AND changed <> '' AND since_ns > $1 AND since_ns <= $2 ORDER BY since_ns",
		SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), pass_change,
		&(struct change_listing){ handler, context });
}

/*
 * The hour before which the pods of the host h have expired. $1 is now. An agent that starts while
 * the API server is away goes on recording pods that it does not list, and the day is for those.
 */
#define EXPIRY_HOUR                                                                                \
	"(SELECT MIN(start_ns) / 3600000000000 - 24 FROM (SELECT CAST($1 AS BIGINT) AS start_ns"   \
	" UNION ALL SELECT (SELECT start_ns FROM runs WHERE stream = streams.id"                   \
	" ORDER BY end_ns LIMIT 1) FROM streams WHERE streams.host = h.id) AS starts)"

struct error *catalog_list_hosts_with_expired_pods(Transaction *transaction, int64_t now_ns,
						   GArray *ids)
{
	return transaction_run(
		transaction,
		"SELECT id FROM hosts h WHERE CASE"
		" WHEN (SELECT 1 FROM pods WHERE host = h.id LIMIT 1) = 1"
		" THEN (SELECT MIN(last_hour) FROM pods WHERE host = h.id) < " EXPIRY_HOUR " END",
		SQL_ARGS(SQL_INT(now_ns)), sql_append_integer, ids);
}

struct error *catalog_delete_expired_pods(Transaction *transaction, int64_t host, int64_t now_ns)
{
	int64_t hour = INT64_MIN;

	TRY(transaction_get(transaction, "SELECT " EXPIRY_HOUR " FROM hosts h WHERE id = $2",
			    SQL_ARGS(SQL_INT(now_ns), SQL_INT(host)), &hour));

	struct sql_arguments before = SQL_ARGS(SQL_INT(host), SQL_INT(hour));
	TRY(transaction_run(transaction, "DELETE FROM pods WHERE host = $1 AND last_hour < $2",
			    before, NULL, NULL));
	return transaction_run(transaction,
			       "DELETE FROM pod_label_names WHERE host = $1 AND last_hour < $2",
			       before, NULL, NULL);
}
