#include "collector/bursts/target.h"

#include "collector/bursts/live_hosts.h"
#include "collector/query/pods.h"
#include "collector/query/scope.h"

#define CHOOSING_KEYS                                                                              \
	"host, a label, namespace, workload, pod_name, container_name or pod_label_NAME"

enum {
	PART_ORDER,
	PART_SCOPE,
	PART_COUNT
};

struct target {
	Selection *parts[PART_COUNT];
	Selection *of_pod; /* both parts, which one pod must pass; NULL if neither reads pods */
};

enum answer {
	ANSWER_NO,
	ANSWER_BY_PODS, /* if the host has such a pod */
	ANSWER_YES,
};

/* A service may also be a unit or a command, which the catalog does not know. */
static bool is_key_of_pods(const char *name)
{
	return key_reads_pods(name) && !g_str_equal(name, sample_keys[SAMPLE_KEY_SERVICE].name);
}

static bool selection_reads_pod_keys(const Selection *selection)
{
	for (unsigned i = 0; i < selection->matchers->len; i++)
		if (is_key_of_pods(selection_matcher_at(selection, i)->name))
			return true;
	return false;
}

/* As in Prometheus, so that a slip such as {} or env!="test" orders no whole fleet. */
static bool names_some_hosts(const Selection *selection)
{
	for (unsigned i = 0; i < selection->matchers->len; i++)
		if (!matcher_takes(selection, selection_matcher_at(selection, i), ""))
			return true;
	return selection->hosts->len > 0;
}

struct error *target_new(const BurstSpec *spec, const char *scope, Target **target)
{
	g_autoptr(Target) made = g_new0(Target, 1);
	Selection *order = made->parts[PART_ORDER] = selection_new();
	made->parts[PART_SCOPE] = selection_new();

	for (unsigned i = 0; i < spec->hosts->len; i++)
		g_ptr_array_add(order->hosts, g_strdup(spec->hosts->pdata[i]));
	if (spec->match)
		TRY(error_wrap(selection_add_match(order, spec->match), "match"));
	if (!names_some_hosts(order))
		return error_new(
			ERROR_USAGE,
			"match would take every host that has no labels; add a matcher"
			" such as env=\"prod\", or the host pattern * to mean the whole fleet");
	if (*scope)
		TRY(selection_add_scope(made->parts[PART_SCOPE], scope));
	if (selection_reads_pod_keys(order) || selection_reads_pod_keys(made->parts[PART_SCOPE])) {
		made->of_pod = selection_copy(made->parts[PART_SCOPE]);
		TRY(selection_add_match(made->of_pod, spec->match ?: ""));
	}
	*target = g_steal_pointer(&made);
	return NULL;
}

void target_free(Target *target)
{
	if (!target)
		return;
	for (unsigned part = 0; part < PART_COUNT; part++)
		selection_free(target->parts[part]);
	selection_free(target->of_pod);
	g_free(target);
}

bool target_reads_pods(const Target *target)
{
	return target->of_pod != NULL;
}

static enum answer test_part(const Target *target, unsigned part, const struct stream_fields *host,
			     DeferredError *deferred_error)
{
	/* A target lasts, and one host's error must not stand for the next. */
	Selection selection = *target->parts[part];
	enum answer answer = ANSWER_YES;

	selection.deferred_error = deferred_error;
	if (!selection_takes_host(&selection, host->host))
		return ANSWER_NO;
	for (unsigned i = 0; i < selection.matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(&selection, i);
		const char *value = key_value_of_stream(host, matcher->name);

		if (is_key_of_pods(matcher->name) && (!value || part == PART_SCOPE))
			answer = ANSWER_BY_PODS;
		else if (!matcher_takes(&selection, matcher, value))
			return ANSWER_NO;
	}
	return deferred_error_is_set(deferred_error) ? ANSWER_NO : answer;
}

static enum answer test_host(const Target *target, const struct stream_fields *host,
			     DeferredError *deferred_error)
{
	enum answer of_scope = test_part(target, PART_SCOPE, host, deferred_error);
	enum answer of_order = of_scope == ANSWER_NO
				       ? ANSWER_NO
				       : test_part(target, PART_ORDER, host, deferred_error);

	return MIN(of_scope, of_order);
}

bool target_takes(const Target *target, const char *host, json_t *labels, GHashTable *chosen)
{
	DeferredError *deferred_error = deferred_error_new();
	enum answer answer =
		test_host(target, &(struct stream_fields){ host, NULL, labels }, deferred_error);

	deferred_error_unref(deferred_error);
	return answer == ANSWER_BY_PODS ? !chosen || g_hash_table_contains(chosen, host)
					: answer == ANSWER_YES;
}

struct choice {
	const Target *target;
	DeferredError *deferred_error;
	GHashTable *hosts;
	GHashTable *live;
	GHashTable *label_names; /* of the live hosts within the scope */
	GHashTable *by_pods;     /* the borrowed labels of the hosts whose pods decide */
};

static void consider_host(struct choice *choice, const char *name, json_t *labels)
{
	const struct stream_fields host = { name, NULL, labels };
	const char *key;
	json_t *value;

	if (test_part(choice->target, PART_SCOPE, &host, choice->deferred_error) == ANSWER_NO)
		return;
	json_object_foreach(labels, key, value) {
		if (!g_hash_table_contains(choice->label_names, key))
			g_hash_table_add(choice->label_names, g_strdup(key));
	}

	enum answer answer = test_host(choice->target, &host, choice->deferred_error);
	if (answer == ANSWER_YES)
		g_hash_table_add(choice->hosts, g_strdup(name));
	else if (answer == ANSWER_BY_PODS)
		g_hash_table_insert(choice->by_pods, g_strdup(name), labels);
}

static bool is_key_of_samples(const char *name)
{
	if (is_key_of_pods(name))
		return false;
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++)
		if (key != SAMPLE_KEY_HOST && g_str_equal(name, sample_keys[key].name))
			return true;
	return key_field_name(name) != NULL;
}

/* A host's label keeps its meaning, also if a key has its name. */
static const char *find_key_of_samples(const Selection *selection, GHashTable *label_names)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const char *name = selection_matcher_at(selection, i)->name;

		if (is_key_of_samples(name) && !g_hash_table_contains(label_names, name))
			return name;
	}
	return NULL;
}

static struct error *check_keys(const Target *target, GHashTable *label_names)
{
	const char *key = find_key_of_samples(target->parts[PART_SCOPE], label_names);

	if (key)
		return error_new(
			ERROR_DENIED,
			"this token is tied to %s, a key of samples, and a burst is for whole"
			" hosts; order it with a token that is tied to " CHOOSING_KEYS,
			key);
	key = find_key_of_samples(target->parts[PART_ORDER], label_names);
	if (key)
		return error_new(ERROR_USAGE,
				 "match: %s is a key of samples, and a burst is for whole hosts;"
				 " choose them by " CHOOSING_KEYS,
				 key);
	return NULL;
}

static struct error *consider_live_hosts(struct choice *choice, Catalog *catalog, Pods *pods)
{
	g_autoptr(Transaction) transaction = NULL;
	GHashTableIter hosts;
	void *name, *streams;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(live_hosts_read(transaction, catalog_now(catalog, NULL), &choice->live));
	g_hash_table_iter_init(&hosts, choice->live);
	while (g_hash_table_iter_next(&hosts, &name, &streams))
		for (size_t i = 0; i < json_array_size(streams); i++)
			consider_host(choice, name, json_array_get(streams, i));
	if (!pods)
		return NULL;

	g_autoptr(GPtrArray) names = g_ptr_array_new();
	g_hash_table_iter_init(&hosts, choice->by_pods);
	while (g_hash_table_iter_next(&hosts, &name, NULL))
		g_ptr_array_add(names, name);
	return pods_expect_hosts(pods, transaction, names);
}

static struct error *consider_pods(struct choice *choice, Pods *pods)
{
	Selection selection = *choice->target->of_pod;
	GHashTableIter hosts;
	void *name, *labels;

	selection.deferred_error = choice->deferred_error;
	g_hash_table_iter_init(&hosts, choice->by_pods);
	while (g_hash_table_iter_next(&hosts, &name, &labels)) {
		bool found = false;

		TRY(pods_match_any(pods, &selection, &(struct stream_fields){ name, NULL, labels },
				   &found));
		if (found)
			g_hash_table_add(choice->hosts, g_strdup(name));
	}
	return NULL;
}

static struct error *choose(struct choice *choice, Catalog *catalog, const GPtrArray *agents)
{
	const Selection *of_pod = choice->target->of_pod;
	g_autoptr(Pods) pods =
		of_pod ? pods_new_running(catalog, of_pod, catalog_now(catalog, NULL)) : NULL;

	for (unsigned i = 0; agents && i < agents->len; i++) {
		const OrdersPoll *poll = agents->pdata[i];
		consider_host(choice, poll->host, poll->labels);
	}
	TRY(consider_live_hosts(choice, catalog, pods));
	TRY(check_keys(choice->target, choice->label_names));
	if (pods)
		TRY(consider_pods(choice, pods));
	return deferred_error_check(choice->deferred_error);
}

struct error *target_choose_hosts(const Target *target, Catalog *catalog, const GPtrArray *agents,
				  GHashTable *hosts)
{
	g_autoptr(GHashTable) label_names = host_set_new();
	g_autoptr(GHashTable) by_pods = host_set_new();
	struct choice choice = { target, deferred_error_new(), hosts, NULL, label_names, by_pods };
	struct error *err = choose(&choice, catalog, agents);

	g_clear_pointer(&choice.live, g_hash_table_unref);
	deferred_error_unref(choice.deferred_error);
	return err;
}

bool scope_covers_hosts(const char *scope, const GPtrArray *patterns)
{
	g_autoptr(Selection) selection = selection_new();
	g_autoptr(Error) err = selection_add_match(selection, scope);

	for (unsigned i = 0; i < selection->matchers->len; i++)
		if (!g_str_equal(selection_matcher_at(selection, i)->name, "host"))
			return false;
	for (unsigned i = 0; i < patterns->len; i++)
		if (strchr(patterns->pdata[i], '*') ||
		    !selection_takes_stream(selection,
					    &(struct stream_fields){ patterns->pdata[i] }))
			return false;
	return !err && patterns->len && !deferred_error_is_set(selection->deferred_error);
}
