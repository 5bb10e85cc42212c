/*
 * Gives the names and labels of the pod that a host's cgroup belongs to. It reads a host's pods
 * from the catalog when it is first asked about one of them, and never changes an answer.
 * Thread-safe.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/catalog/pod_labels.h"
#include "collector/query/selection.h"
#include "collector/store/budget.h"

/* The value of this key lists the names of the pod's labels, with a comma after each. */
#define POD_LABEL_NAMES_KEY POD_LABEL_KEY_PREFIX POD_LABEL_NAMES

typedef struct pods Pods;

struct pods_options {
	Catalog *catalog;
	Budget *budget; /* or NULL */
	/* The pods of this time are read at once, and others only if they are asked for. */
	int64_t from_ns, to_ns;
	/* NULL-ended. pod_name, container_name and pod_label_NAME have values only if they are
	 * here. */
	const char *const *keys;
};

Pods *pods_new(const struct pods_options *options);
void pods_free(Pods *pods);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pods, pods_free)

/*
 * Finds out at once which of these hosts have any pods. That spares a read for each of the others,
 * and lets one read of a remote catalog serve several. Call it before the functions below.
 */
struct error *pods_expect_hosts(Pods *pods, Transaction *transaction, const GPtrArray *hosts);

/* True also for a host that was not expected. */
bool pods_host_has_any(const Pods *pods, const char *host);

/*
 * The labels are those of time_ns. What is not known is "", as is all outside a pod. The texts last
 * as long as pods does.
 */
struct error *pods_find(Pods *pods, const char *host, const char *cgroup, int64_t time_ns,
			struct pod_names *names);

/* Whether the selection's matchers of these keys take a container that ran in the options' time. */
struct error *pods_match_any(Pods *pods, const struct selection *selection,
			     const struct stream_fields *stream, bool *found);

/* For pods_match_any(): the pods that run at now_ns, or have ended in the last minutes. */
Pods *pods_new_running(Catalog *catalog, const struct selection *selection, int64_t now_ns);

/* Whether one of the keys is a label that has changed. changed is as in pod_labels_diff(). */
bool pod_keys_have_changed(const char *const *keys, const char *changed);

/* Adds a key pod_label_NAME for each label that a pod of the expected hosts had in the time. */
struct error *pods_list_label_keys(const Pods *pods, Transaction *transaction, GHashTable *keys);

/* Warns if pods_find() has met pods without names. pods may be NULL. */
void pods_warn(const Pods *pods, GPtrArray *warnings);
