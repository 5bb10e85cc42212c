#include "shared/chunk/pods.h"

#include <string.h>

#define LOWER_HEX "0123456789abcdef"

enum {
	STATIC_POD_UID_SIZE = 32,
};

static bool is_hex(const char *text, size_t digits)
{
	return strspn(text, LOWER_HEX) == digits && !text[digits];
}

bool pod_uid_is_valid(const char *text)
{
	return is_hex(text, STATIC_POD_UID_SIZE) ||
	       (g_uuid_string_is_valid(text) && !text[strspn(text, LOWER_HEX "-")]);
}

bool pod_container_id_is_valid(const char *text)
{
	return is_hex(text, POD_CONTAINER_ID_SIZE);
}

static struct error *text_check(const char *what, const char *text, size_t max_size)
{
	if (!text)
		return error_new(ERROR_INVALID, "%s is no string", what);
	if (strlen(text) > max_size)
		return error_new(ERROR_LIMIT, "%s is longer than %zu bytes", what, max_size);
	/* Kubernetes allows less still. */
	for (const char *at = text; *at; at++) {
		if (!g_ascii_isprint(*at))
			return error_new(ERROR_INVALID, "%s is not printable ASCII", what);
	}
	return NULL;
}

static struct error *name_check(const char *what, const char *text, size_t max_size)
{
	if (text && !*text)
		return error_new(ERROR_INVALID, "%s is empty", what);
	return text_check(what, text, max_size);
}

struct error *pod_name_check(const char *what, const char *name)
{
	return name_check(what, name, POD_NAME_MAX);
}

struct error *pod_label_check(const char *key, const char *value)
{
	TRY(name_check("a label's key", key, POD_LABEL_KEY_MAX));
	return text_check("a label's value", value, POD_LABEL_VALUE_MAX);
}

static struct error *container_check(const char *id, const char *name)
{
	if (!pod_container_id_is_valid(id))
		return error_new(ERROR_INVALID, "a container's id is not %d lower-case hex digits",
				 POD_CONTAINER_ID_SIZE);
	return pod_name_check("a container's name", name);
}

static struct error *members_check(const char *what, json_t *object, size_t max_count,
				   struct error *(*check)(const char *key, const char *value))
{
	const char *key;
	json_t *value;

	if (!json_is_object(object))
		return error_new(ERROR_INVALID, "its %s are no object", what);
	if (json_object_size(object) > max_count)
		return error_new(ERROR_LIMIT, "it has more than %zu %s", max_count, what);
	json_object_foreach(object, key, value)
		TRY(check(key, json_string_value(value)));
	return NULL;
}

struct error *pod_entry_check(const struct pod_entry *entry)
{
	if (!entry->uid || !pod_uid_is_valid(entry->uid))
		return error_new(ERROR_INVALID,
				 "its uid is neither a UUID nor %d hex digits, in lower case",
				 STATIC_POD_UID_SIZE);
	TRY(pod_name_check("its namespace", entry->namespace));
	TRY(pod_name_check("its name", entry->name));
	TRY(text_check("its workload", entry->workload, POD_NAME_MAX));
	if (entry->since_ns > INT64_MAX)
		return error_new(ERROR_INVALID, "its since_ns is no time");
	TRY(members_check("containers", entry->containers, POD_CONTAINERS_MAX, container_check));
	return members_check("labels", entry->labels, POD_LABELS_MAX, pod_label_check);
}

struct pod_entry pod_entry_unpack(json_t *object)
{
	json_t *since = json_object_get(object, "since_ns");

	return (struct pod_entry){
		.uid = json_string_value(json_object_get(object, "uid")),
		.namespace = json_string_value(json_object_get(object, "namespace")),
		.name = json_string_value(json_object_get(object, "name")),
		.workload = json_string_value(json_object_get(object, "workload")),
		.containers = json_object_get(object, "containers"),
		.labels = json_object_get(object, "labels"),
		.since_ns =
			json_is_integer(since) ? (uint64_t)json_integer_value(since) : UINT64_MAX,
	};
}

struct pod_entry pods_at(json_t *pods, size_t index)
{
	return pod_entry_unpack(json_array_get(pods, index));
}

struct error *pods_check(json_t *pods)
{
	if (!json_is_array(pods))
		return error_new(ERROR_INVALID, "its pods are no array");
	if (json_array_size(pods) > PODS_MAX)
		return error_new(ERROR_LIMIT, "it lists more than %d pods", PODS_MAX);
	if (json_dumpb(pods, NULL, 0, JSON_COMPACT) > PODS_MAX_SIZE)
		return error_new(ERROR_LIMIT, "its pods are larger than %d bytes", PODS_MAX_SIZE);
	for (size_t i = 0; i < json_array_size(pods); i++) {
		struct pod_entry entry = pods_at(pods, i);
		TRY(error_wrap(pod_entry_check(&entry), "pod %zu", i));
	}
	return NULL;
}

json_t *pod_entry_pack(const struct pod_entry *entry)
{
	return json_pack("{ss ss ss ss sO sO so}", "uid", entry->uid, "namespace", entry->namespace,
			 "name", entry->name, "workload", entry->workload, "containers",
			 entry->containers, "labels", entry->labels, "since_ns",
			 json_count(entry->since_ns));
}
