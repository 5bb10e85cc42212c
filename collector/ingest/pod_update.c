#include "collector/ingest/pod_update.h"

#include <xxhash.h>

#include "collector/catalog/pod_labels.h"
#include "collector/catalog/pods.h"
#include "shared/chunk/pods.h"
#include "shared/units.h"

/* A pod that the chunk lists, perhaps many times. What is slow for a pod is done once for all. */
struct listed_pod {
	struct stored_pod stored; /* kept up to date */
	int64_t containers;       /* at most so many are stored; -1 until they are counted */
	int64_t link_from_ns;     /* no labels have come or moved before; INT64_MAX if none have */
};

struct pod_update {
	int64_t host;
	const struct envelope *envelope;
	GHashTable *pods; /* struct listed_pod, by uid */

	/* While it writes. */
	Transaction *transaction;
	const struct time_map *map;
	int64_t pods_in_hour;    /* -1 until a pod is new */
	GHashTable *label_names; /* to store */
	int64_t first_ns;        /* of the pods that have those */
};

PodUpdate *pod_update_new(int64_t host, const struct envelope *envelope)
{
	if (json_array_size(envelope->pods) == 0)
		return NULL;

	PodUpdate update = {
		host,
		envelope,
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free),
		.pods_in_hour = -1,
		.label_names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.first_ns = INT64_MAX,
	};
	return g_memdup2(&update, sizeof(update));
}

void pod_update_free(PodUpdate *update)
{
	if (!update)
		return;
	g_hash_table_unref(update->pods);
	g_hash_table_unref(update->label_names);
	g_free(update);
}

struct error *pod_update_prefetch(PodUpdate *update, Transaction *transaction)
{
	for (size_t i = 0; update && i < json_array_size(update->envelope->pods); i++) {
		const char *uid = pods_at(update->envelope->pods, i).uid;
		if (g_hash_table_contains(update->pods, uid))
			continue;

		struct listed_pod *pod = g_memdup2(
			&(struct listed_pod){ .containers = -1, .link_from_ns = INT64_MAX },
			sizeof(*pod));
		g_hash_table_insert(update->pods, (char *)uid, pod);
		TRY(catalog_prefetch_pod(transaction, (struct pod_key){ update->host, uid },
					 &pod->stored));
	}
	return NULL;
}

static uint64_t hash_text(uint64_t seed, const char *text)
{
	return XXH3_64bits_withSeed(text, strlen(text), seed);
}

/* The members' order does not matter. */
static uint64_t hash_object(uint64_t seed, json_t *object)
{
	uint64_t sum = seed;
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value)
		sum += hash_text(hash_text(seed, key), json_string_value(value));
	return sum;
}

/* Each chunk maps since_ns to a slightly different fleet time, so the digests take it as it came.
 */
static void set_digests(const PodUpdate *update, const struct pod_entry *entry,
			struct stored_pod *pod)
{
	uint64_t hash =
		hash_object(hash_text(entry->since_ns, update->envelope->boot_id), entry->labels);

	pod->labels_digest = (int64_t)hash;
	hash = hash_text(hash_text(hash_text(hash, entry->namespace), entry->name),
			 entry->workload);
	pod->digest = (int64_t)hash_object(hash, entry->containers);
}

/* Outside the chunk, the two clocks are taken to run alike. */
static struct pod_labels_row place_in_time(const struct time_map *map, uint64_t perf_ns)
{
	__int128 beyond_ns = (__int128)perf_ns - CLAMP(perf_ns, map->perf_start, map->perf_end);
	__int128 since_ns = time_map_apply(map, perf_ns) + beyond_ns;

	return (struct pod_labels_row){
		.since_ns = (int64_t)CLAMP(since_ns, INT64_MIN + 1, INT64_MAX),
		.distance_ns = (int64_t)MIN(ABS(beyond_ns), INT64_MAX),
	};
}

static struct error *has_room(PodUpdate *update, bool *room)
{
	if (update->pods_in_hour < 0)
		TRY(catalog_count_pods(update->transaction, update->host, update->map->fleet_end,
				       &update->pods_in_hour));
	*room = update->pods_in_hour++ < PODS_PER_HOUR_MAX;
	return NULL;
}

static struct error *write_containers(const PodUpdate *update, const struct pod_entry *entry,
				      struct listed_pod *pod)
{
	struct pod_key key = { update->host, entry->uid };
	const char *id;
	json_t *name;

	if (pod->containers < 0)
		TRY(catalog_count_pod_containers(update->transaction, key, &pod->containers));
	json_object_foreach(entry->containers, id, name) {
		if (pod->containers++ < POD_CONTAINER_ROWS_MAX)
			TRY(catalog_add_pod_container(update->transaction, key, id,
						      json_string_value(name)));
	}
	return NULL;
}

static struct error *write_labels(const PodUpdate *update, const struct pod_entry *entry,
				  struct pod_labels_row row)
{
	struct pod_key key = { update->host, entry->uid };
	g_autofree char *labels = pod_labels_encode(entry->labels);

	row.labels = labels;
	return catalog_add_pod_labels(update->transaction, key, &row);
}

/* Labels that are stored already may move in time. */
static struct error *note_new_labels(const PodUpdate *update, const struct pod_entry *entry,
				     const struct pod_labels_row *row, struct listed_pod *pod)
{
	pod->link_from_ns = MIN(pod->link_from_ns, MIN(row->since_ns, INT64_MAX - 1));
	return catalog_prefetch_pod_labels_time(update->transaction,
						(struct pod_key){ update->host, entry->uid },
						row->digest, &pod->link_from_ns);
}

static struct error *link_new_labels(const PodUpdate *update)
{
	GHashTableIter pods;
	void *uid;
	const struct listed_pod *pod;

	g_hash_table_iter_init(&pods, update->pods);
	while (g_hash_table_iter_next(&pods, &uid, (void **)&pod)) {
		if (pod->link_from_ns == INT64_MAX)
			continue;
		TRY(transaction_wait(update->transaction));
		TRY(catalog_link_pod_labels(update->transaction,
					    (struct pod_key){ update->host, uid },
					    pod->link_from_ns));
	}
	return NULL;
}

static void note_label_names(PodUpdate *update, const struct pod_entry *entry, int64_t first_ns)
{
	const char *key;
	json_t *value;

	update->first_ns = MIN(update->first_ns, first_ns);
	json_object_foreach(entry->labels, key, value)
		g_hash_table_add(update->label_names, pod_label_name(key));
}

/* The first chunk to arrive gives the names. Containers and labels add up over all chunks. */
static struct error *write_entry(PodUpdate *update, const struct pod_entry *entry,
				 struct listed_pod *pod)
{
	struct stored_pod *stored = &pod->stored;
	const struct time_map *map = update->map;
	const struct stored_pod old = *stored;
	struct pod_labels_row labels = place_in_time(map, entry->since_ns);
	struct stored_pod listed = { true, .first_ns = MIN(map->fleet_start, labels.since_ns),
				     .last_ns = map->fleet_end };
	bool is_latest = !old.found || listed.last_ns >= old.last_ns;

	set_digests(update, entry, &listed);
	labels.digest = listed.labels_digest;

	/* Only a chunk that is nearer to since_ns can place it better than an earlier one has. */
	bool knows_labels = old.found && old.labels_digest == listed.labels_digest && is_latest &&
			    entry->since_ns < map->perf_start;
	bool is_repeat = old.found && old.digest == listed.digest;
	if (is_latest)
		*stored = listed;
	if (old.found)
		stored->first_ns = knows_labels ? old.first_ns : MIN(old.first_ns, listed.first_ns);
	if (is_latest && !is_repeat)
		TRY(catalog_set_pod(update->transaction, update->host,
				    &(struct pod_row){ NULL, entry->uid, entry->namespace,
						       entry->name, entry->workload },
				    stored));
	else
		TRY(catalog_extend_pod(update->transaction,
				       (struct pod_key){ update->host, entry->uid }, &old, stored));
	if (!old.found)
		pod->containers = 0;
	if (!is_repeat)
		TRY(write_containers(update, entry, pod));
	if (!knows_labels || old.last_ns / NS_PER_HOUR != listed.last_ns / NS_PER_HOUR)
		note_label_names(update, entry, stored->first_ns);
	if (old.found && !knows_labels)
		TRY(note_new_labels(update, entry, &labels, pod));
	return knows_labels ? NULL : write_labels(update, entry, labels);
}

struct error *pod_update_write(PodUpdate *update, Transaction *transaction,
			       const struct time_map *map)
{
	GHashTableIter names;
	void *name;

	if (!update)
		return NULL;
	update->transaction = transaction;
	update->map = map;
	for (size_t i = 0; i < json_array_size(update->envelope->pods); i++) {
		struct pod_entry entry = pods_at(update->envelope->pods, i);
		struct listed_pod *pod = g_hash_table_lookup(update->pods, entry.uid);
		bool room = true;

		if (!pod->stored.found)
			TRY(has_room(update, &room));
		if (room)
			TRY(write_entry(update, &entry, pod));
	}
	TRY(link_new_labels(update));
	g_hash_table_iter_init(&names, update->label_names);
	while (g_hash_table_iter_next(&names, &name, NULL))
		TRY(catalog_add_pod_label_name(transaction, update->host, name, update->first_ns,
					       map->fleet_end));
	return NULL;
}
