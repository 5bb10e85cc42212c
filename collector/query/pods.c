#include "collector/query/pods.h"

#include <xxhash.h>

#include "collector/catalog/pods.h"
#include "collector/segment/interner.h"
#include "shared/chunk/pods.h"
#include "shared/units.h"

/* A living pod is listed again within this time, and its chunk has arrived. */
#define LISTED_WITHIN_NS ((int64_t)PODS_REPEAT_NS + 2 * NS_PER_MINUTE)

enum {
	/* After so many reads of single pods, all of the host's are read. */
	SINGLE_READS_MAX = 8,
	HOST_MEMORY = 128,
	TEXT_MEMORY = 32,
};

struct host {
	uint32_t number;
	const char *name;
	enum {
		READ_NONE,
		READ_TIME,
		READ_ALL
	} read;
	bool has_any;
	unsigned single_reads;
	uint32_t last_of_time; /* its pods of the options' time: an index + 1, as all links here */
};

struct pod_id {
	uint32_t host;
	uint8_t uid[sizeof(XXH128_hash_t)]; /* hashed */
};

struct pod {
	const char *namespace; /* NULL if the catalog has no such pod */
	const char *workload, *name;
	uint32_t read; /* the number of the read that settled it, or 0 */
	uint32_t last_labels, last_container, previous_of_time;
};

struct container_id {
	uint32_t pod, hash[2];
};

struct container {
	const char *name; /* or NULL */
	uint32_t previous;
};

struct labels {
	int64_t since_ns, digest;
	const char *text; /* of the wanted labels alone */
	uint32_t previous;
};

struct pods {
	struct pods_options options;
	bool wants_name, wants_containers, wants_label_names;
	GPtrArray *label_names;

	GMutex mutex;
	GPtrArray *hosts;
	GHashTable *hosts_by_name;
	struct interner pod_ids, container_ids;
	GArray *pods, *containers, *labels; /* the first two by the numbers of their ids */
	GStringChunk *texts;
	GHashTable *shared_texts;
	GString *scratch;
	uint32_t read;
	size_t text_bytes, charged;
	bool met_unnamed_pod, met_unnamed_host;
};

static int64_t shift(int64_t time_ns, int64_t by_ns)
{
	return (int64_t)CLAMP((__int128)time_ns + by_ns, INT64_MIN, INT64_MAX);
}

Pods *pods_new(const struct pods_options *options)
{
	Pods *pods = g_new(Pods, 1);

	*pods = (Pods){
		.options = { options->catalog, options->budget,
			     shift(options->from_ns, -LISTED_WITHIN_NS),
			     shift(options->to_ns, LISTED_WITHIN_NS) },
		.wants_name = g_strv_contains(options->keys, sample_keys[SAMPLE_KEY_POD_NAME].name),
		.wants_containers =
			g_strv_contains(options->keys, sample_keys[SAMPLE_KEY_CONTAINER_NAME].name),
		.wants_label_names = g_strv_contains(options->keys, POD_LABEL_NAMES_KEY),
		.label_names = g_ptr_array_new_with_free_func(g_free),
		.hosts = g_ptr_array_new_with_free_func(g_free),
		.hosts_by_name = g_hash_table_new(g_str_hash, g_str_equal),
		.pod_ids = interner_new(sizeof(struct pod_id)),
		.container_ids = interner_new(sizeof(struct container_id)),
		.pods = g_array_new(false, true, sizeof(struct pod)),
		.containers = g_array_new(false, true, sizeof(struct container)),
		.labels = g_array_new(false, false, sizeof(struct labels)),
		.texts = g_string_chunk_new(1 << 14),
		.shared_texts = g_hash_table_new(g_str_hash, g_str_equal),
		.scratch = g_string_new(""),
	};
	g_mutex_init(&pods->mutex);
	for (const char *const *key = options->keys; *key; key++) {
		if (key_pod_label_name(*key))
			g_ptr_array_add(pods->label_names, g_strdup(key_pod_label_name(*key)));
	}
	return pods;
}

void pods_free(Pods *pods)
{
	if (!pods)
		return;
	if (pods->options.budget)
		budget_release(pods->options.budget, (int64_t)pods->charged);
	g_ptr_array_unref(pods->label_names);
	g_mutex_clear(&pods->mutex);
	g_ptr_array_unref(pods->hosts);
	g_hash_table_unref(pods->hosts_by_name);
	interner_clear(&pods->pod_ids);
	interner_clear(&pods->container_ids);
	g_array_unref(pods->pods);
	g_array_unref(pods->containers);
	g_array_unref(pods->labels);
	g_string_chunk_free(pods->texts);
	g_hash_table_unref(pods->shared_texts);
	g_string_free(pods->scratch, true);
	g_free(pods);
}

static struct error *charge(Pods *pods)
{
	size_t bytes = (size_t)pods->hosts->len * HOST_MEMORY + pods->text_bytes +
		       interner_memory(&pods->pod_ids) + interner_memory(&pods->container_ids) +
		       pods->pods->len * sizeof(struct pod) +
		       pods->containers->len * sizeof(struct container) +
		       pods->labels->len * sizeof(struct labels);

	return pods->options.budget ? budget_track(pods->options.budget, &pods->charged, bytes)
				    : NULL;
}

static const char *keep_text(Pods *pods, const char *text)
{
	pods->text_bytes += strlen(text) + 1;
	return g_string_chunk_insert(pods->texts, text);
}

/* For what many pods have alike. */
static const char *share_text(Pods *pods, const char *text)
{
	const char *kept = g_hash_table_lookup(pods->shared_texts, text);

	if (kept)
		return kept;
	kept = keep_text(pods, text);
	pods->text_bytes += TEXT_MEMORY;
	g_hash_table_add(pods->shared_texts, (char *)kept);
	return kept;
}

static struct host *find_host(Pods *pods, const char *name)
{
	struct host *host = g_hash_table_lookup(pods->hosts_by_name, name);

	if (host)
		return host;
	host = g_new(struct host, 1);
	*host = (struct host){ pods->hosts->len, keep_text(pods, name), .has_any = true };
	g_ptr_array_add(pods->hosts, host);
	g_hash_table_insert(pods->hosts_by_name, (char *)host->name, host);
	return host;
}

static struct pod *pod_at(const Pods *pods, uint32_t number)
{
	return &g_array_index(pods->pods, struct pod, number);
}

static uint32_t number_pod(Pods *pods, const struct host *host, const char *uid)
{
	XXH128_hash_t hash = XXH3_128bits(uid, strlen(uid));
	struct pod_id id = { host->number };

	memcpy(id.uid, &hash, sizeof(id.uid));

	uint32_t number = interner_add(&pods->pod_ids, &id);
	if (number == pods->pods->len)
		g_array_set_size(pods->pods, number + 1);
	return number;
}

static struct container *find_container(Pods *pods, uint32_t pod, int64_t hash)
{
	struct container_id id = { pod, { (uint32_t)hash, (uint64_t)hash >> 32 } };
	uint32_t number = interner_add(&pods->container_ids, &id);

	if (number == pods->containers->len)
		g_array_set_size(pods->containers, number + 1);
	return &g_array_index(pods->containers, struct container, number);
}

static struct error *take_pod(void *context, const struct pod_row *row)
{
	Pods *pods = context;
	struct host *host = find_host(pods, row->host);
	uint32_t number = number_pod(pods, host, row->uid);
	struct pod *pod = pod_at(pods, number);

	if (pod->read)
		return NULL;
	*pod = (struct pod){ share_text(pods, row->namespace), share_text(pods, row->workload),
			     pods->wants_name ? keep_text(pods, row->name) : "", pods->read };
	if (host->read == READ_NONE) {
		pod->previous_of_time = host->last_of_time;
		host->last_of_time = number + 1;
	}
	return charge(pods);
}

static struct error *take_container(void *context, const char *host, const char *uid, int64_t hash,
				    const char *name)
{
	Pods *pods = context;
	uint32_t number = number_pod(pods, find_host(pods, host), uid);
	struct pod *pod = pod_at(pods, number);

	if (pod->read != pods->read)
		return NULL;

	struct container *container = find_container(pods, number, hash);
	if (container->name)
		return NULL;
	*container = (struct container){ share_text(pods, name), pod->last_container };
	pod->last_container = pods->containers->len;
	return charge(pods);
}

static const char *share_wanted_labels(Pods *pods, const char *labels)
{
	GString *text = g_string_truncate(pods->scratch, 0);
	g_auto(GStrv) names = pods->wants_label_names ? pod_labels_list_names(labels) : NULL;
	size_t size = 0;

	if (names)
		g_string_append(text, "\n" POD_LABEL_NAMES "=");
	for (char **name = names; name && *name; name++)
		g_string_append_c(g_string_append(text, *name), ',');
	for (unsigned i = 0; i < pods->label_names->len; i++) {
		const char *name = pods->label_names->pdata[i];
		const char *value = pod_labels_find(labels, name, &size);

		if (!value)
			continue;
		g_string_append(g_string_append_c(text, '\n'), name);
		g_string_append_len(g_string_append_c(text, '='), value, (gssize)size);
	}
	return share_text(pods, text->str);
}

static struct error *take_labels(void *context, const char *host, const char *uid,
				 const struct pod_labels_row *row)
{
	Pods *pods = context;
	struct pod *pod = pod_at(pods, number_pod(pods, find_host(pods, host), uid));

	if (pod->read != pods->read)
		return NULL;

	struct labels labels = { row->since_ns, row->digest, share_wanted_labels(pods, row->labels),
				 pod->last_labels };
	pod->last_labels = g_array_append_val(pods->labels, labels)->len;
	return charge(pods);
}

static struct error *read_pods(Pods *pods, const struct pod_search *search)
{
	g_autoptr(Transaction) transaction = NULL;
	struct pod_handlers handlers = { take_pod, pods->wants_containers ? take_container : NULL,
					 pods->label_names->len ? take_labels : NULL, pods };

	pods->read++;
	TRY(transaction_begin(pods->options.catalog, TRANSACTION_READ, &transaction));
	return catalog_list_pods(transaction, search, &handlers);
}

/* A round trip to a server costs more than a host's rows, so the next hosts come along. */
static struct error *read_pods_of_time(Pods *pods, const struct host *first)
{
	const char *names[CATALOG_IDS_AT_ONCE];
	struct pod_search search = { names, 0, pods->options.from_ns, pods->options.to_ns };
	unsigned count = catalog_is_shared(pods->options.catalog) ? CATALOG_IDS_AT_ONCE : 1;
	bool is_all = search.from_ns == INT64_MIN && search.to_ns == INT64_MAX;

	if (first->read != READ_NONE)
		return NULL;
	for (unsigned i = first->number; i < MIN(first->number + count, pods->hosts->len); i++) {
		const struct host *host = pods->hosts->pdata[i];

		if (host->read == READ_NONE)
			names[search.host_count++] = host->name;
	}
	TRY(read_pods(pods, &search));
	for (size_t i = 0; i < search.host_count; i++)
		find_host(pods, names[i])->read = is_all ? READ_ALL : READ_TIME;
	return NULL;
}

/* A pod has samples outside the time in which it is listed if the API server was away. */
static struct error *settle_pod(Pods *pods, struct host *host, const char *uid, uint32_t number)
{
	struct pod_search search = { &host->name, 1, INT64_MIN, INT64_MAX };

	TRY(read_pods_of_time(pods, host));
	if (pod_at(pods, number)->read)
		return NULL;
	if (host->read != READ_ALL) {
		search.uid = host->single_reads++ < SINGLE_READS_MAX ? uid : NULL;
		TRY(read_pods(pods, &search));
		host->read = search.uid ? READ_TIME : READ_ALL;
	}
	pod_at(pods, number)->read = pods->read;
	return charge(pods);
}

static bool is_before(const struct labels *a, const struct labels *b)
{
	return a->since_ns != b->since_ns ? a->since_ns < b->since_ns : a->digest < b->digest;
}

/* The earliest labels also hold for the time before. */
static const char *labels_at(const Pods *pods, const struct pod *pod, int64_t time_ns)
{
	const struct labels *earliest = NULL;
	const struct labels *latest = NULL;

	for (uint32_t link = pod->last_labels; link;) {
		const struct labels *labels = &g_array_index(pods->labels, struct labels, link - 1);

		if (!earliest || is_before(labels, earliest))
			earliest = labels;
		if (labels->since_ns <= time_ns && (!latest || is_before(latest, labels)))
			latest = labels;
		link = labels->previous;
	}
	return latest ? latest->text : earliest ? earliest->text : "";
}

static struct pod_names names_of(const Pods *pods, const struct pod *pod, int64_t time_ns)
{
	return (struct pod_names){ pod->namespace, pod->name, pod->workload, "",
				   labels_at(pods, pod, time_ns) };
}

struct error *pods_find(Pods *pods, const char *host_name, const char *cgroup, int64_t time_ns,
			struct pod_names *names)
{
	struct task_fields task = { .cgroup = cgroup };
	g_autofree char *uid = key_value_of_task(&task, SAMPLE_KEY_POD);

	*names = (struct pod_names){ "", "", "", "", "" };
	if (!*uid)
		return NULL;

	g_autofree char *container =
		pods->wants_containers ? key_value_of_task(&task, SAMPLE_KEY_CONTAINER) : NULL;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&pods->mutex);
	struct host *host = find_host(pods, host_name);
	pods->met_unnamed_host |= !host->has_any;
	if (!host->has_any)
		return NULL;

	uint32_t number = number_pod(pods, host, uid);
	if (!pod_at(pods, number)->read)
		TRY(settle_pod(pods, host, uid, number));
	pods->met_unnamed_pod |= !pod_at(pods, number)->namespace;
	if (!pod_at(pods, number)->namespace)
		return NULL;
	*names = names_of(pods, pod_at(pods, number), time_ns);
	if (container)
		names->container =
			find_container(pods, number, pod_container_hash(container))->name ?: "";
	return NULL;
}

typedef struct error *text_lister(Transaction *transaction, const struct pod_search *search,
				  GPtrArray *texts);

static struct error *list_for_hosts(const Pods *pods, Transaction *transaction, text_lister *list,
				    GPtrArray *texts)
{
	const char *names[CATALOG_IDS_AT_ONCE];
	struct pod_search search = { names, 0, pods->options.from_ns, pods->options.to_ns };

	for (unsigned i = 0; i < pods->hosts->len; i++) {
		names[search.host_count++] = ((const struct host *)pods->hosts->pdata[i])->name;
		if (search.host_count == CATALOG_IDS_AT_ONCE || i + 1 == pods->hosts->len) {
			TRY(list(transaction, &search, texts));
			search.host_count = 0;
		}
	}
	return NULL;
}

struct error *pods_expect_hosts(Pods *pods, Transaction *transaction, const GPtrArray *hosts)
{
	g_autoptr(GPtrArray) with_pods = g_ptr_array_new_with_free_func(g_free);

	for (unsigned i = 0; i < hosts->len; i++) {
		struct host *host = find_host(pods, hosts->pdata[i]);

		host->has_any = false;
		host->read = READ_ALL;
	}
	TRY(list_for_hosts(pods, transaction, catalog_list_hosts_with_pods, with_pods));
	for (unsigned i = 0; i < with_pods->len; i++) {
		struct host *host = find_host(pods, with_pods->pdata[i]);

		host->has_any = true;
		host->read = READ_NONE;
	}
	return charge(pods);
}

bool pods_host_has_any(const Pods *pods, const char *name)
{
	const struct host *host = g_hash_table_lookup(pods->hosts_by_name, name);

	return !host || host->has_any;
}

static bool takes_container(const struct selection *selection, json_t *labels,
			    const struct pod_names *names)
{
	struct task_fields task = { .comm = "", .cgroup = "", .pod = names };

	if (!selection_sees_task(selection, &task))
		return false;
	task.labels = labels;
	return selection_takes_pod(selection, &task);
}

static bool takes_pod(const Pods *pods, const struct selection *selection, json_t *labels,
		      const struct pod *pod)
{
	struct pod_names names = names_of(pods, pod, pods->options.to_ns);

	for (uint32_t link = pod->last_container; link;) {
		const struct container *container =
			&g_array_index(pods->containers, struct container, link - 1);

		names.container = container->name;
		if (takes_container(selection, labels, &names))
			return true;
		link = container->previous;
	}
	return !pod->last_container && takes_container(selection, labels, &names);
}

struct error *pods_match_any(Pods *pods, const struct selection *selection,
			     const struct stream_fields *stream, bool *found)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&pods->mutex);
	const struct host *host = find_host(pods, stream->host);

	*found = false;
	TRY(read_pods_of_time(pods, host));
	for (uint32_t link = host->last_of_time; link && !*found;) {
		*found = takes_pod(pods, selection, stream->labels, pod_at(pods, link - 1));
		link = pod_at(pods, link - 1)->previous_of_time;
	}
	return NULL;
}

Pods *pods_new_running(Catalog *catalog, const struct selection *selection, int64_t now_ns)
{
	const char *keys[MATCHERS_MAX + 1] = { 0 };

	for (unsigned i = 0; i < selection->matchers->len; i++)
		keys[i] = selection_matcher_at(selection, i)->name;
	return pods_new(&(struct pods_options){ catalog, NULL, now_ns, now_ns, keys });
}

bool pod_keys_have_changed(const char *const *keys, const char *changed)
{
	size_t size = 0;

	for (; *keys; keys++) {
		const char *name = key_pod_label_name(*keys);

		if (name && pod_labels_find(changed, name, &size))
			return true;
	}
	return false;
}

struct error *pods_list_label_keys(const Pods *pods, Transaction *transaction, GHashTable *keys)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

	TRY(list_for_hosts(pods, transaction, catalog_list_pod_label_names, names));
	for (unsigned i = 0; i < names->len; i++)
		g_hash_table_add(keys, g_strconcat(POD_LABEL_KEY_PREFIX, names->pdata[i], NULL));
	return NULL;
}

#define UNNAMED "some pods have no names, so their namespace, workload and labels are empty: "
#define LIST_THEM "; by=host,pod with match={pod!=\"\",namespace=\"\"} lists them"

void pods_warn(const Pods *pods, GPtrArray *warnings)
{
	if (pods && pods->met_unnamed_host)
		g_ptr_array_add(
			warnings,
			g_strdup(
				UNNAMED
				"their hosts have never listed a pod, so those agents run "
				"without --kubernetes, or have not reached the API server" LIST_THEM));
	if (pods && pods->met_unnamed_pod)
		g_ptr_array_add(
			warnings,
			g_strdup(UNNAMED
				 "they ran while their agent could not watch the API server, "
				 "or the chunk that lists them has not come yet" LIST_THEM));
}
