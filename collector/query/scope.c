#include "collector/query/scope.h"

#include "collector/catalog/hosts.h"
#include "collector/query/presence.h"

enum {
	SCOPE_MATCHERS_MAX = 16
};

/* What a key's value comes from. Each source needs the one before it. */
enum source {
	SOURCE_STREAM,
	SOURCE_CGROUP,
	SOURCE_POD,
	SOURCE_COUNT,
	SOURCE_UNFIT = SOURCE_COUNT,
};

/* Other keys are a process's own to choose, or differ among the samples of one thread. */
static enum source source_of(const char *name)
{
	static const char *const of_cgroup[] = { "cgroup", "unit", "container", "pod", NULL };
	static const char *const of_pod[] = { "namespace", "workload", "pod_name", "container_name",
					      NULL };
	enum sample_key key = sample_key_find(name, KEY_OF_ANY);

	if (g_strv_contains(of_cgroup, name))
		return SOURCE_CGROUP;
	if (g_strv_contains(of_pod, name) || key_pod_label_name(name))
		return SOURCE_POD;
	return key == SAMPLE_KEY_HOST || (key == SAMPLE_KEY_NONE && !key_field_name(name) &&
					  !key_reads_pods(name))
		       ? SOURCE_STREAM
		       : SOURCE_UNFIT;
}

static struct error *add_term(void *data, const struct selector_term *term)
{
	struct selection *selection = data;
	enum source source = source_of(term->name);

	if (source == SOURCE_UNFIT)
		return error_new(
			ERROR_USAGE,
			"%.64s does not say whose a sample is; use host, a label, cgroup, unit, "
			"container, pod, namespace, workload, pod_name, container_name or " POD_LABEL_KEY_PREFIX
			"NAME",
			term->name);
	if (selection->matchers->len == SCOPE_MATCHERS_MAX)
		return error_new(ERROR_LIMIT, "over the limit of %d matchers", SCOPE_MATCHERS_MAX);
	TRY(selection_add_term(selection, term));

	struct matcher *added = selection->matchers->pdata[selection->matchers->len - 1];
	added->of_scope = true;
	selection->scopes_tasks |= source != SOURCE_STREAM;
	selection->scopes_pods |= source == SOURCE_POD;
	return NULL;
}

struct error *selection_add_scope(struct selection *selection, const char *selector)
{
	selection->is_scoped = true;
	return selector_parse(selector, add_term, selection);
}

/*
 * An unknown value matches as "". So namespace!="a" alone would take the pods of a until their
 * names arrive, and a mistyped name before != would take everything.
 */
static struct error *check_unknown_values(const struct selection *scope)
{
	const struct matcher *doubtful[SOURCE_COUNT] = { 0 };
	int known = -1; /* the last source from which a value is demanded */

	for (unsigned i = 0; i < scope->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(scope, i);
		enum source source = source_of(matcher->name);

		if (g_str_equal(matcher->name, "host") || !matcher_takes(scope, matcher, NULL))
			known = MAX(known, (int)source);
		else
			doubtful[source] = matcher;
	}
	for (int source = SOURCE_COUNT - 1; source > known; source--) {
		if (doubtful[source])
			return error_new(
				ERROR_USAGE,
				"the selector also takes samples whose %.64s is not known, "
				"which may be anybody's; add %.64s!=\"\"",
				doubtful[source]->name, doubtful[source]->name);
	}
	return NULL;
}

struct error *scope_check(const char *selector)
{
	g_autoptr(Selection) scope = selection_new();

	TRY(selection_add_scope(scope, selector));
	if (scope->matchers->len == 0)
		return error_new(ERROR_USAGE,
				 "the selector is empty; a token for everything has none");
	return check_unknown_values(scope);
}

struct selection *selection_of_scope(const struct selection *selection)
{
	g_autoptr(Selection) copy = selection_copy(selection);
	struct selection *scope = selection_new();

	for (unsigned i = 0; i < copy->matchers->len;) {
		if (selection_matcher_at(copy, i)->of_scope)
			g_ptr_array_add(scope->matchers,
					g_ptr_array_steal_index(copy->matchers, i));
		else
			i++;
	}
	scope->is_scoped = selection->is_scoped;
	scope->scopes_tasks = selection->scopes_tasks;
	scope->scopes_pods = selection->scopes_pods;
	deferred_error_unref(scope->deferred_error);
	scope->deferred_error = deferred_error_ref(selection->deferred_error);
	return scope;
}

/* The name of a probe, or a filter, may tell of another's program. */
json_t *scope_visible_events(const struct selection *selection, const struct stream_fields *stream)
{
	if (!selection->presence)
		return json_incref(stream->events);

	json_t *visible = json_array();
	size_t index;
	json_t *event;

	json_array_foreach(stream->events, index, event) {
		json_t *copy = presence_shows_event(selection->presence, stream, index)
				       ? json_copy(event)
				       : json_pack("{ss sb}", "name", "dummy", "internal", true);

		json_object_del(copy, "filter");
		json_array_append_new(visible, copy);
	}
	return visible;
}

struct host_search {
	const struct selection *selection;
	GHashTable *shared;
};

static struct error *note_if_hidden(void *context, const struct host_stream *stream)
{
	struct host_search *search = context;
	g_autoptr(json_t) labels = json_loads(stream->labels, 0, NULL);

	if (!selection_sees_stream(
		    search->selection,
		    &(struct stream_fields){ stream->host.name, stream->name, labels }))
		g_hash_table_add(search->shared, g_strdup(stream->host.name));
	return NULL;
}

struct error *scope_find_shared_hosts(Catalog *catalog, const struct selection *selection,
				      GHashTable **shared)
{
	g_autoptr(Transaction) transaction = NULL;

	*shared = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	if (!selection->is_scoped || selection->scopes_tasks)
		return NULL;
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return catalog_list_host_streams(transaction, note_if_hidden,
					 &(struct host_search){ selection, *shared });
}
