/*
 * The envelope's key `pods`: what the Kubernetes API server has told the agent about its node's
 * pods. docs/internals/chunk-format.md has the rules.
 *
 * A pod is listed when it is new to the stream, when it has changed or ended, and again every
 * PODS_REPEAT_NS while it lives. A pod whose labels changed may be listed more than once, the
 * oldest labels first.
 */
#pragma once

#include <stdbool.h>

#include "shared/error.h"
#include "shared/json.h"

enum {
	PODS_MAX = 4096,         /* entries in one envelope */
	PODS_MAX_SIZE = 1 << 20, /* of their JSON */
	POD_NAME_MAX = 253,      /* of a namespace, pod, workload or container */
	POD_CONTAINERS_MAX = 256,
	POD_CONTAINER_ID_SIZE = 64, /* lower-case hex digits */
	POD_LABELS_MAX = 256,
	POD_LABEL_KEY_MAX = 253 + 1 + 63,
	POD_LABEL_VALUE_MAX = 63,
};

#define PODS_REPEAT_NS (300 * UINT64_C(1000000000))

/* One entry. All of it is borrowed. */
struct pod_entry {
	const char *uid; /* as the key `pod` reads it from a cgroup's path */
	const char *namespace;
	const char *name;
	const char *workload;
	/* Container names by id. An id that an earlier entry listed stays valid without this one.
	 */
	json_t *containers;
	json_t *labels; /* all of them, with their keys as Kubernetes spells them */
	/*
	 * When the agent first saw these labels, on the records' clock. Entries repeat it exactly
	 * while the agent runs, so it can lie before the stream's start. It can also lie after the
	 * chunk's end. The earliest labels known of a pod also hold for the time before.
	 */
	uint64_t since_ns;
};

/* Takes references to the entry's containers and labels. */
json_t *pod_entry_pack(const struct pod_entry *entry);

/* What an envelope accepts; each is an ERROR_INVALID or ERROR_LIMIT that says why not. */
struct error *pod_entry_check(const struct pod_entry *entry);
struct error *pod_name_check(const char *what, const char *name);
struct error *pod_label_check(const char *key, const char *value);
struct error *pods_check(json_t *pods);

/* An entry of an array that pods_check() has accepted, below json_array_size(pods). */
struct pod_entry pods_at(json_t *pods, size_t index);
struct pod_entry pod_entry_unpack(json_t *object);

/* A UUID, or the hash that the kubelet gives a static pod, in lower case. */
bool pod_uid_is_valid(const char *text);
bool pod_container_id_is_valid(const char *text);
