/* Finds the host that runs an alert's pod, from the alert's labels namespace and pod. */
#pragma once

#include "collector/api/alertmanager/notification.h"
#include "collector/catalog/catalog.h"

typedef struct pod_hosts PodHosts;

struct pod_hosts_search {
	Catalog *catalog;
	struct span body;  /* the notification */
	GHashTable *hosts; /* a set of names, which must outlive the result */
	const char *scope; /* of the token, or NULL */
	int64_t now_ns;
};

/* Looks up the pods of all alerts at once. */
struct error *pod_hosts_read(const struct pod_hosts_search *search, PodHosts **pods);
void pod_hosts_free(PodHosts *pods);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PodHosts, pod_hosts_free)

/* NULL if no host has the pod, or if two have one of its name at once, as in two clusters. */
const char *pod_hosts_find(const PodHosts *pods, const struct alert *alert);
