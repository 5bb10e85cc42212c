/*
 * Prepares a plan for the keys that come from pods. Sums have no times, so where a label that the
 * query names has changed, the plan reads that host's runs of the day in place of its cell.
 */
#include "collector/catalog/pods.h"
#include "collector/query/label_keys.h"
#include "collector/query/planner_private.h"
#include "shared/lower_bound.h"

/* A wait has the labels of its sample, which may lie a chunk later than the part that counts. */
#define WAIT_REACH_NS NS_PER_HOUR

enum {
	CHANGED_HOST_MEMORY = 192
};

static bool is_not_after(const void *change_ns, const void *time_ns)
{
	return *(const int64_t *)change_ns <= *(const int64_t *)time_ns;
}

uint32_t label_changes_count(const GArray *changes, int64_t time_ns)
{
	return changes ? lower_bound(changes, sizeof(int64_t), &time_ns, is_not_after) : 0;
}

static int64_t add_reach(const struct query_plan *plan, int64_t end_ns)
{
	const char *event = plan->selection->event;

	return !event || event_has_waits(event)
		       ? MIN(end_ns, INT64_MAX - WAIT_REACH_NS) + WAIT_REACH_NS
		       : end_ns;
}

static bool add_key(struct query_plan *plan, const char *key)
{
	if (!key_reads_pods(key) || g_strv_contains((const char *const *)plan->pod_keys, key))
		return false;

	unsigned count = g_strv_length(plan->pod_keys);
	plan->pod_keys = g_renew(char *, plan->pod_keys, count + 2);
	plan->pod_keys[count] = g_strdup(key);
	plan->pod_keys[count + 1] = NULL;
	return true;
}

void plan_start_pod_keys(struct query_plan *plan)
{
	plan->pod_keys = g_new0(char *, 1);
	for (unsigned i = 0; i < plan->selection->matchers->len; i++)
		add_key(plan, selection_matcher_at(plan->selection, i)->name);
}

static struct error *take_change(void *context, const char *host, int64_t time_ns,
				 const char *changed)
{
	struct query_plan *plan = context;

	if (!selection_takes_host(plan->selection, host) ||
	    !pod_keys_have_changed((const char *const *)plan->pod_keys, changed))
		return budget_check(plan->budget);

	GArray *changes = g_hash_table_lookup(plan->label_changes, host);
	if (!changes) {
		changes = g_array_new(false, false, sizeof(int64_t));
		g_hash_table_insert(plan->label_changes,
				    g_string_chunk_insert_const(plan->texts, host), changes);
	}
	g_array_append_val(changes, time_ns);
	return plan_charge(plan, changes->len == 1 ? CHANGED_HOST_MEMORY : 2 * sizeof(time_ns));
}

struct error *plan_list_label_changes(struct query_plan *plan, Transaction *transaction)
{
	bool names_label = false;

	g_hash_table_remove_all(plan->label_changes);
	for (char **key = plan->pod_keys; *key; key++)
		names_label |= key_pod_label_name(*key) != NULL;
	if (!names_label)
		return NULL;
	return catalog_list_pod_label_changes(transaction, plan->selection->from_ns,
					      add_reach(plan, plan->selection->to_ns), take_change,
					      plan);
}

bool plan_labels_change_in_day(const struct query_plan *plan, const char *host, int64_t day)
{
	const GArray *changes = g_hash_table_lookup(plan->label_changes, host);

	return label_changes_lie_in(changes, hour_start_ns(day, 0),
				    add_reach(plan, hour_start_ns(day + 1, 0) - 1));
}

TimeSet *plan_relabelled_days(const struct query_plan *plan, const char *host)
{
	const struct selection *selection = plan->selection;
	TimeSet *days = time_set_new();

	for (unsigned i = 0; i < plan->days->len; i++) {
		int64_t day = plan_day_at(plan, i)->day;

		if (plan_labels_change_in_day(plan, host, day))
			time_set_append(
				days,
				(struct time_range){
					MAX(hour_start_ns(day, 0), selection->from_ns),
					MIN(hour_start_ns(day + 1, 0), selection->to_ns) - 1 });
	}
	return days;
}

static struct error *open_pods(const struct query_plan *plan, Transaction *transaction, Pods **pods)
{
	g_autoptr(GPtrArray) hosts = g_ptr_array_new();

	for (unsigned i = 0; i < plan->streams->len; i++)
		g_ptr_array_add(hosts, ((struct plan_stream *)plan->streams->pdata[i])->host);
	*pods = pods_new(&(struct pods_options){ plan->context.catalog, plan->budget,
						 plan->selection->from_ns, plan->selection->to_ns,
						 (const char *const *)plan->pod_keys });
	return pods_expect_hosts(*pods, transaction, hosts);
}

struct error *plan_attach_pods(struct query_plan *plan, Transaction *transaction)
{
	bool reads_pods = plan->selection->scopes_pods;

	g_clear_pointer(&plan->pods, pods_free);
	for (char **key = plan->pod_keys; *key; key++)
		reads_pods |= !label_keys_include(plan, *key);
	if (reads_pods)
		TRY(open_pods(plan, transaction, &plan->pods));
	for (unsigned i = 0; *plan->pod_keys && i < plan->streams->len; i++) {
		struct plan_stream *stream = plan->streams->pdata[i];

		stream->has_pods = plan->pods && pods_host_has_any(plan->pods, stream->host);
		stream->label_changes = g_hash_table_lookup(plan->label_changes, stream->host);
	}
	return NULL;
}

struct error *plan_add_pod_keys(struct query_plan *plan, const char *const *keys, bool *must_remake)
{
	g_autoptr(Transaction) transaction = NULL;
	bool added = false;

	*must_remake = false;
	for (; *keys; keys++)
		added |= add_key(plan, *keys);
	if (!added)
		return NULL;
	TRY(transaction_begin(plan->context.catalog, TRANSACTION_READ, &transaction));
	TRY(plan_list_label_changes(plan, transaction));
	TRY(plan_attach_pods(plan, transaction));
	for (unsigned i = 0; i < plan->streams->len; i++) {
		const struct plan_stream *stream = plan->streams->pdata[i];

		*must_remake |= stream->is_series && stream->label_changes;
	}
	return NULL;
}

struct error *plan_list_pod_label_keys(const struct query_plan *plan, GHashTable *keys)
{
	g_autoptr(Pods) pods = NULL;
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(plan->context.catalog, TRANSACTION_READ, &transaction));
	TRY(open_pods(plan, transaction, &pods));
	return pods_list_label_keys(pods, transaction, keys);
}

/* A scope that names pods has none without a name, and may not hear of the others. */
void plan_warn_of_pods(const struct query_plan *plan, GPtrArray *warnings)
{
	if (!plan->selection->scopes_pods)
		pods_warn(plan->pods, warnings);
}
