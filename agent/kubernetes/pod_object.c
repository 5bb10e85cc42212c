#include "agent/kubernetes/pod_object.h"

#include <string.h>

#define MIRROR_ANNOTATION "kubernetes.io/config.mirror"

enum {
	MINUTES_PER_DAY = 24 * 60,
	/* How long after its scheduled time the pod of a CronJob may be made. */
	CRON_DELAY_MAX_MINUTES = 366 * MINUTES_PER_DAY,
};

/* A Deployment and an Argo Rollout each name a ReplicaSet after themselves and this label. */
static const char *const hash_labels[] = { "pod-template-hash", "rollouts-pod-template-hash" };

/* Sidecars are init containers. */
static const char *const status_lists[] = { "containerStatuses", "initContainerStatuses",
					    "ephemeralContainerStatuses" };

static const char *text_of(json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

static int64_t seconds_of(json_t *object, const char *key)
{
	g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text_of(object, key), NULL);
	return time ? g_date_time_to_unix(time) : 0;
}

/* Removes "-SUFFIX" from the end of name, unless nothing would be left. */
static bool remove_suffix(char *name, const char *suffix)
{
	size_t size = strlen(name), removed = strlen(suffix) + 1;
	if (!*suffix || size <= removed || name[size - removed] != '-' ||
	    !g_str_has_suffix(name, suffix))
		return false;
	name[size - removed] = '\0';
	return true;
}

static void remove_template_hash(char *name, json_t *metadata)
{
	for (size_t i = 0; i < G_N_ELEMENTS(hash_labels); i++) {
		if (remove_suffix(name,
				  text_of(json_object_get(metadata, "labels"), hash_labels[i])))
			return;
	}
}

/*
 * A CronJob names each Job after its scheduled time, in Unix minutes. A date such as 20260131 has
 * as many digits, but read as minutes it lies in 2008.
 */
static void remove_schedule(char *name, json_t *metadata)
{
	char *dash = strrchr(name, '-');
	int64_t created = seconds_of(metadata, "creationTimestamp") / 60;
	if (dash && dash > name && created > CRON_DELAY_MAX_MINUTES &&
	    g_ascii_string_to_unsigned(dash + 1, 10, created - CRON_DELAY_MAX_MINUTES,
				       created + MINUTES_PER_DAY, NULL, NULL))
		*dash = '\0';
}

static json_t *find_controller(json_t *metadata)
{
	json_t *owners = json_object_get(metadata, "ownerReferences");
	for (size_t i = 0; i < json_array_size(owners); i++) {
		json_t *owner = json_array_get(owners, i);
		if (json_is_true(json_object_get(owner, "controller")))
			return owner;
	}
	return NULL;
}

static char *workload_of_owner(json_t *owner, json_t *metadata)
{
	char *name = g_strdup(text_of(owner, "name"));
	if (g_str_equal(text_of(owner, "kind"), "ReplicaSet"))
		remove_template_hash(name, metadata);
	else if (g_str_equal(text_of(owner, "kind"), "Job"))
		remove_schedule(name, metadata);
	return name;
}

/* The pod's name, without what tells it from its like. */
static char *workload_of_name(json_t *source, json_t *metadata, bool is_static)
{
	char *name = g_strdup(text_of(metadata, "name"));
	const char *prefix = text_of(metadata, "generateName");
	if (is_static) {
		remove_suffix(name, text_of(json_object_get(source, "spec"), "nodeName"));
	} else if (strlen(prefix) > 1) {
		g_free(name);
		name = g_strndup(prefix, strlen(prefix) - g_str_has_suffix(prefix, "-"));
		remove_template_hash(name, metadata);
	}
	return name;
}

static void read_workload(struct pod_object *pod, json_t *metadata)
{
	json_t *owner = find_controller(metadata);
	bool is_static = g_str_equal(text_of(owner, "kind"), "Node") ||
			 *text_of(json_object_get(metadata, "annotations"), MIRROR_ANNOTATION);

	/* The API server takes any text for an owner's name. */
	g_autoptr(Error) unusable = pod_name_check("the owner", text_of(owner, "name"));
	pod->owned = !unusable && !is_static;
	pod->workload = pod->owned ? workload_of_owner(owner, metadata)
				   : workload_of_name(pod->source, metadata, is_static);
	pod->entry.workload = pod->workload;
}

/*
 * Whoever may create pods can make a mirror, but cannot give it a status. The kubelet reports only
 * on a mirror with the namespace and name of one of its static pods.
 */
static bool is_mere_claim(json_t *metadata, json_t *status)
{
	return json_object_get(json_object_get(metadata, "annotations"), MIRROR_ANNOTATION) &&
	       json_array_size(json_object_get(status, "containerStatuses")) == 0;
}

/*
 * A static pod runs under a hash of its file, which its mirror in the API has in an annotation.
 * That never stands for an ordinary pod's UUID.
 */
static const char *uid_in_cgroups(json_t *metadata)
{
	const char *hash = text_of(json_object_get(metadata, "annotations"), MIRROR_ANNOTATION);
	return pod_uid_is_valid(hash) && !strchr(hash, '-') ? hash : text_of(metadata, "uid");
}

/* The id is RUNTIME://ID, as in containerd://, cri-o:// and docker://. */
static void add_container(json_t *containers, json_t *holder, const char *name)
{
	const char *separator = strstr(text_of(holder, "containerID"), "://");
	const char *id = separator ? separator + strlen("://") : "";
	g_autoptr(Error) unusable = pod_name_check("the container", name);
	if (!unusable && pod_container_id_is_valid(id) &&
	    json_object_size(containers) < POD_CONTAINERS_MAX)
		json_object_set_new(containers, id, json_string(name));
}

static json_t *read_containers(json_t *status)
{
	json_t *containers = json_object();
	for (size_t i = 0; i < G_N_ELEMENTS(status_lists); i++) {
		json_t *list = json_object_get(status, status_lists[i]);
		for (size_t j = 0; j < json_array_size(list); j++) {
			json_t *container = json_array_get(list, j);
			json_t *now = json_object_get(container, "state");
			json_t *before = json_object_get(container, "lastState");
			const char *name = text_of(container, "name");
			add_container(containers, container, name);
			add_container(containers, json_object_get(now, "terminated"), name);
			add_container(containers, json_object_get(before, "terminated"), name);
		}
	}
	return containers;
}

static json_t *read_labels(json_t *metadata)
{
	json_t *labels = json_object();
	const char *key;
	json_t *value;
	json_object_foreach(json_object_get(metadata, "labels"), key, value) {
		g_autoptr(Error) unusable = pod_label_check(key, json_string_value(value));
		if (!unusable && json_object_size(labels) < POD_LABELS_MAX)
			json_object_set_new(labels, key, json_string(json_string_value(value)));
	}
	return labels;
}

struct error *pod_object_read(json_t *source, struct pod_object *pod)
{
	json_t *metadata = json_object_get(source, "metadata");
	json_t *status = json_object_get(source, "status");
	const char *phase = text_of(status, "phase");
	*pod = (struct pod_object){
		.entry = { .uid = uid_in_cgroups(metadata),
			   .namespace = text_of(metadata, "namespace"),
			   .name = text_of(metadata, "name"),
			   .containers = read_containers(status),
			   .labels = read_labels(metadata) },
		.object_uid = text_of(metadata, "uid"),
		.finished = g_str_equal(phase, "Succeeded") || g_str_equal(phase, "Failed"),
		.is_mere_claim = is_mere_claim(metadata, status),
		.source = source,
	};
	read_workload(pod, metadata);
	TRY(pod_name_check("its uid", pod->object_uid));
	return pod_entry_check(&pod->entry);
}

void pod_object_clear(struct pod_object *pod)
{
	json_decref(pod->entry.containers);
	json_decref(pod->entry.labels);
	g_free(pod->workload);
}

/* managedFields says who set each field, and when that writer last changed any of its fields. */
static int64_t label_written_at(json_t *source, const char *key)
{
	json_t *writers = json_object_get(json_object_get(source, "metadata"), "managedFields");
	g_autofree char *field = g_strconcat("f:", key, NULL);
	for (size_t i = 0; i < json_array_size(writers); i++) {
		json_t *writer = json_array_get(writers, i);
		json_t *metadata =
			json_object_get(json_object_get(writer, "fieldsV1"), "f:metadata");
		if (json_object_get(json_object_get(metadata, "f:labels"), field))
			return seconds_of(writer, "time");
	}
	return 0;
}

int64_t pod_object_labels_changed_at(const struct pod_object *pod, json_t *earlier)
{
	int64_t latest = 0;
	const char *key;
	json_t *value;

	/* A removal leaves no trace. */
	json_object_foreach(earlier, key, value) {
		if (!json_object_get(pod->entry.labels, key))
			return 0;
	}
	json_object_foreach(pod->entry.labels, key, value) {
		if (json_equal(value, json_object_get(earlier, key)))
			continue;
		int64_t written = label_written_at(pod->source, key);
		if (written <= 0)
			return 0;
		latest = MAX(latest, written);
	}
	return latest;
}
