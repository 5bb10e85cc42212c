#include "agent/kubernetes/pod_table.h"

#include "shared/units.h"

/* In bytes of JSON. */
enum {
	TABLE_MAX_SIZE = 16 << 20,
	PAST_MAX_SIZE = 4 << 20,
};

struct pod {
	json_t *entry; /* never changed, since chunks share it */
	size_t size;
	char *object_uid;
	bool owned, finished;
	bool changed; /* since it was listed */
	bool due;     /* changed or not */
	bool confirmed;
	unsigned history; /* its entries that joined the past since it was listed */
	uint64_t listed_at;
};

struct pod_table {
	GMutex lock;
	GHashTable *pods; /* struct pod, by the uid of its entry */
	GQueue past; /* entries that wait for a chunk, and are no pod's latest; the oldest first */
	size_t size, past_size;
	uint64_t updates, omitted;
};

static void pod_free(void *data)
{
	struct pod *pod = data;
	json_decref(pod->entry);
	g_free(pod->object_uid);
	g_free(pod);
}

PodTable *pod_table_new(void)
{
	PodTable *table = g_new0(PodTable, 1);
	g_mutex_init(&table->lock);
	table->pods = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, pod_free);
	return table;
}

void pod_table_free(PodTable *table)
{
	if (!table)
		return;
	while (table->past.length)
		json_decref(g_queue_pop_head(&table->past));
	g_hash_table_unref(table->pods);
	g_mutex_clear(&table->lock);
	g_free(table);
}

/* With its comma. */
static size_t size_of(json_t *entry)
{
	return json_dumpb(entry, NULL, 0, JSON_COMPACT) + 1;
}

static json_t *pop_past(PodTable *table)
{
	json_t *entry = g_queue_pop_head(&table->past);
	table->past_size -= size_of(entry);
	return entry;
}

static void push_past(PodTable *table, const struct pod *pod)
{
	g_queue_push_tail(&table->past, json_incref(pod->entry));
	table->past_size += pod->size;
	for (; table->past_size > PAST_MAX_SIZE; table->omitted++)
		json_decref(pop_past(table));
}

/* Whether later says all that earlier does. */
static bool covers(const struct pod_entry *later, const struct pod_entry *earlier)
{
	const char *id;
	json_t *name;
	json_object_foreach(earlier->containers, id, name) {
		if (!json_object_get(later->containers, id))
			return false;
	}
	return later->since_ns == earlier->since_ns;
}

static uint64_t date_labels(const struct pod_object *object, const struct pod_entry *before,
			    const struct pod_arrival *arrival)
{
	if (json_equal(object->entry.labels, before->labels))
		return before->since_ns;

	uint64_t since = arrival->now;
	int64_t second = arrival->earliest < arrival->now
				 ? pod_object_labels_changed_at(object, before->labels)
				 : 0;
	if (second && second < arrival->wall_ns / (int64_t)NS_PER_SECOND) {
		uint64_t age = arrival->wall_ns - second * NS_PER_SECOND - NS_PER_SECOND / 2;
		since -= MIN(age, arrival->now - arrival->earliest);
	}
	return MAX(since, before->since_ns + 1);
}

/* Completes entry from what is known of its pod. */
static struct error *continue_pod(const struct pod *known, const struct pod_object *object,
				  const struct pod_arrival *arrival, struct pod_entry *entry)
{
	struct pod_entry before = pod_entry_unpack(known->entry);
	if (!g_str_equal(before.namespace, entry->namespace) ||
	    !g_str_equal(before.name, entry->name))
		return error_new(ERROR_CONFLICT, "it claims the uid of %s/%s", before.namespace,
				 before.name);
	entry->since_ns = date_labels(object, &before, arrival);
	/* A pod that is taken out of its ReplicaSet, as for debugging, keeps its workload. */
	if (known->owned)
		entry->workload = before.workload;
	return NULL;
}

/* Keeps a state that no chunk has listed, if the next one would hide it. */
static void keep_history(PodTable *table, struct pod *pod, const struct pod_entry *next)
{
	struct pod_entry present = pod_entry_unpack(pod->entry);
	if (!pod->changed || covers(next, &present))
		return;
	if (pod->history++ < POD_TABLE_HISTORY_MAX)
		push_past(table, pod);
	else
		table->omitted++;
}

static struct error *update(PodTable *table, const struct pod_object *object,
			    const struct pod_arrival *arrival)
{
	struct pod_entry entry = object->entry;
	struct pod *pod = g_hash_table_lookup(table->pods, entry.uid);
	entry.since_ns = arrival->now;
	if (pod)
		TRY(continue_pod(pod, object, arrival, &entry));

	g_autoptr(json_t) packed = pod_entry_pack(&entry);
	size_t size = size_of(packed);
	size_t total = table->size + size - (pod ? pod->size : 0);
	if (total > TABLE_MAX_SIZE || (!pod && g_hash_table_size(table->pods) >= POD_TABLE_MAX))
		return error_new(ERROR_LIMIT, "the node has more than %d pods, or %d MiB of them",
				 POD_TABLE_MAX, TABLE_MAX_SIZE >> 20);
	if (!pod) {
		pod = g_new0(struct pod, 1);
		g_hash_table_insert(table->pods, g_strdup(entry.uid), pod);
	}
	if (!json_equal(packed, pod->entry)) {
		keep_history(table, pod, &entry);
		json_decref(pod->entry);
		pod->entry = g_steal_pointer(&packed);
		pod->changed = true;
	}
	table->size = total;
	pod->size = size;
	g_free(pod->object_uid);
	pod->object_uid = g_strdup(object->object_uid);
	pod->owned |= object->owned;
	pod->due |= object->finished != pod->finished;
	pod->finished = object->finished;
	pod->confirmed = true;
	return NULL;
}

struct error *pod_table_update(PodTable *table, const struct pod_object *pod,
			       const struct pod_arrival *arrival)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
	table->updates++;
	return update(table, pod, arrival);
}

/* A last entry tells the collector until when the pod lived. */
static void retire(PodTable *table, const struct pod *pod)
{
	if (pod->changed || pod->due || !pod->finished)
		push_past(table, pod);
	table->size -= pod->size;
}

void pod_table_remove(PodTable *table, const struct pod_object *pod)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
	const struct pod *known = g_hash_table_lookup(table->pods, pod->entry.uid);
	if (!known || !g_str_equal(known->object_uid, pod->object_uid))
		return;
	retire(table, known);
	g_hash_table_remove(table->pods, pod->entry.uid);
}

void pod_table_count_omitted(PodTable *table)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
	table->omitted++;
}

void pod_table_begin_sync(PodTable *table)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, table->pods);
	for (struct pod *pod; g_hash_table_iter_next(&iterator, NULL, (void **)&pod);)
		pod->confirmed = false;
}

void pod_table_end_sync(PodTable *table)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, table->pods);
	for (struct pod *pod; g_hash_table_iter_next(&iterator, NULL, (void **)&pod);) {
		if (pod->confirmed)
			continue;
		retire(table, pod);
		g_hash_table_iter_remove(&iterator);
	}
}

/* The past gets half of the room, so that it cannot keep the living pods out. Returns its size. */
static size_t take_past(PodTable *table, json_t *list)
{
	size_t before = table->past_size;
	while (table->past.length && json_array_size(list) < PODS_MAX / 2 &&
	       before - table->past_size < PODS_MAX_SIZE / 2)
		json_array_append_new(list, pop_past(table));
	return before - table->past_size;
}

json_t *pod_table_take(PodTable *table, uint64_t now, bool new_stream)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
	json_t *list = json_array();
	size_t size = strlen("[]") + take_past(table, list);

	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, table->pods);
	for (struct pod *pod; g_hash_table_iter_next(&iterator, NULL, (void **)&pod);) {
		/* The pods of finished Jobs can stay in the API for weeks. */
		pod->due |=
			pod->changed ||
			(!pod->finished && (new_stream || now - pod->listed_at >= PODS_REPEAT_NS));
		if (!pod->due || size + pod->size > PODS_MAX_SIZE ||
		    json_array_size(list) == PODS_MAX)
			continue;
		json_array_append(list, pod->entry);
		size += pod->size;
		pod->due = pod->changed = false;
		pod->history = 0;
		pod->listed_at = now;
	}
	return list;
}

struct pod_table_counts pod_table_counts(PodTable *table)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
	return (struct pod_table_counts){ g_hash_table_size(table->pods), table->updates,
					  table->omitted };
}
