#include "collector/bursts/target.h"

/* A host is live while its next chunk is overdue by less than this and two more chunks. */
#define LIVE_SLACK_NS (30 * NS_PER_SECOND)

enum {
	PART_ORDER,
	PART_SCOPE,
	PART_COUNT
};

struct target {
	Selection *parts[PART_COUNT];
};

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
	g_autoptr(Target) made = g_new(Target, 1);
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
		TRY(selection_add_match(made->parts[PART_SCOPE], scope));
	*target = g_steal_pointer(&made);
	return NULL;
}

void target_free(Target *target)
{
	if (!target)
		return;
	for (unsigned part = 0; part < PART_COUNT; part++)
		selection_free(target->parts[part]);
	g_free(target);
}

static bool part_takes(const Selection *part, const struct stream_fields *host,
		       DeferredError *deferred_error)
{
	/* A target lasts, and one host's error must not stand for the next. */
	Selection selection = *part;
	selection.deferred_error = deferred_error;

	bool is_named = !part->hosts->len;
	for (unsigned i = 0; i < part->hosts->len && !is_named; i++)
		is_named = glob_matches(part->hosts->pdata[i], host->host);
	for (unsigned i = 0; i < part->matchers->len && is_named; i++) {
		const struct matcher *matcher = selection_matcher_at(part, i);
		if (!matcher_takes(&selection, matcher, key_value_of_stream(host, matcher->name)))
			return false;
	}
	return is_named;
}

static bool parts_take(const Target *target, const struct stream_fields *host,
		       DeferredError *deferred_error)
{
	return part_takes(target->parts[PART_SCOPE], host, deferred_error) &&
	       part_takes(target->parts[PART_ORDER], host, deferred_error) &&
	       !deferred_error_is_set(deferred_error);
}

bool target_takes(const Target *target, const char *host, json_t *labels)
{
	DeferredError *deferred_error = deferred_error_new();
	bool takes =
		parts_take(target, &(struct stream_fields){ host, NULL, labels }, deferred_error);

	deferred_error_unref(deferred_error);
	return takes;
}

struct choice {
	const Target *target;
	DeferredError *deferred_error;
	GHashTable *hosts;
	GHashTable *parsed;      /* labels by their text: many streams have the same */
	GHashTable *label_names; /* of the live hosts within the scope */
};

static void consider_host(struct choice *choice, const char *name, json_t *labels)
{
	const struct stream_fields host = { name, NULL, labels };
	const char *key;
	json_t *value;

	json_object_foreach(labels, key, value) {
		if (!g_hash_table_contains(choice->label_names, key))
			g_hash_table_add(choice->label_names, g_strdup(key));
	}
	if (parts_take(choice->target, &host, choice->deferred_error))
		g_hash_table_add(choice->hosts, g_strdup(name));
}

static struct error *consider_stream(void *context, const char *host, const char *text)
{
	struct choice *choice = context;
	json_t *labels = g_hash_table_lookup(choice->parsed, text);

	if (!labels) {
		labels = json_loads(text, 0, NULL);
		g_hash_table_insert(choice->parsed, g_strdup(text), labels);
	}
	consider_host(choice, host, labels);
	return NULL;
}

static bool is_key_of_samples(const char *name)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++)
		if (key != SAMPLE_KEY_HOST && g_str_equal(name, sample_keys[key].name))
			return true;
	return key_field_name(name) != NULL;
}

/* A host's label keeps its meaning, also if a key has its name. */
static struct error *check_keys(const Target *target, GHashTable *label_names)
{
	for (unsigned part = 0; part < PART_COUNT; part++) {
		const Selection *selection = target->parts[part];

		for (unsigned i = 0; i < selection->matchers->len; i++) {
			const char *name = selection_matcher_at(selection, i)->name;
			if (is_key_of_samples(name) && !g_hash_table_contains(label_names, name))
				return error_new(
					part == PART_SCOPE ? ERROR_DENIED : ERROR_USAGE,
					"%s: %s is a key of samples, and a burst is for whole hosts;"
					" choose them by host or by labels",
					part == PART_SCOPE ? "the token's selector" : "match",
					name);
		}
	}
	return NULL;
}

static void release_json(void *value)
{
	json_decref(value);
}

struct error *target_choose_hosts(const Target *target, Transaction *transaction, int64_t now_ns,
				  const GPtrArray *agents, GHashTable *hosts)
{
	g_autoptr(GHashTable) parsed =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, release_json);
	g_autoptr(GHashTable) label_names = host_set_new();
	struct choice choice = { target, deferred_error_new(), hosts, parsed, label_names };

	for (unsigned i = 0; agents && i < agents->len; i++) {
		const OrdersPoll *poll = agents->pdata[i];
		consider_host(&choice, poll->host, poll->labels);
	}
	struct error *err = catalog_list_live_streams(transaction, now_ns, LIVE_SLACK_NS,
						      consider_stream, &choice)
				    ?: deferred_error_check(choice.deferred_error);
	deferred_error_unref(choice.deferred_error);
	return err ?: check_keys(target, label_names);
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

static struct error *add_host(void *hosts, const char *host, const char *labels)
{
	g_hash_table_add(hosts, g_strdup(host));
	return NULL;
}

struct error *live_hosts_list(Transaction *transaction, int64_t now_ns, GHashTable *hosts)
{
	return catalog_list_live_streams(transaction, now_ns, LIVE_SLACK_NS, add_host, hosts);
}
