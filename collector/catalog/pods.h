/*
 * Reads and writes the Kubernetes pods of each host, with their containers and the history of their
 * labels. docs/internals/pods.md has the rules. Labels are texts as in pod_labels.h.
 */
#pragma once

#include "collector/catalog/catalog.h"

enum {
	POD_LABEL_ROWS_MAX = 4096
};

/* Stands for a container's id among those of its pod. */
int64_t pod_container_hash(const char *id);

/* The functions that write need the host's lock. Their times are fleet times. */

struct pod_key {
	int64_t host;
	const char *uid;
};

struct stored_pod {
	bool found;
	int64_t digest, labels_digest;
	int64_t first_ns, last_ns;
};

struct error *catalog_prefetch_pod(Transaction *transaction, struct pod_key pod,
				   struct stored_pod *stored);

/* Counts the host's pods that were last listed in the hour of time_ns. */
struct error *catalog_count_pods(Transaction *transaction, int64_t host, int64_t time_ns,
				 int64_t *count);

struct pod_row {
	const char *host; /* its name; only in listings */
	const char *uid, *namespace, *name, *workload;
};

/* A stored pod keeps its names, which rollup files may hold. */
struct error *catalog_set_pod(Transaction *transaction, int64_t host, const struct pod_row *names,
			      const struct stored_pod *stored);

/* Stores the times of after. */
struct error *catalog_extend_pod(Transaction *transaction, struct pod_key pod,
				 const struct stored_pod *before, const struct stored_pod *after);

struct error *catalog_count_pod_containers(Transaction *transaction, struct pod_key pod,
					   int64_t *count);

/* A container that the pod has already keeps its name. */
struct error *catalog_add_pod_container(Transaction *transaction, struct pod_key pod,
					const char *id, const char *name);

struct pod_labels_row {
	int64_t digest, since_ns, distance_ns;
	const char *labels;
};

/*
 * If the pod has a row with this digest, the one with the smaller distance stays. Unless the row is
 * the pod's first, call catalog_link_pod_labels() after it.
 */
struct error *catalog_add_pod_labels(Transaction *transaction, struct pod_key pod,
				     const struct pod_labels_row *row);

/* Lowers *earliest_ns to the time of the row with this digest, if the pod has one. */
struct error *catalog_prefetch_pod_labels_time(Transaction *transaction, struct pod_key pod,
					       int64_t digest, int64_t *earliest_ns);

/*
 * Notes in each row of the pod's labels what has changed. No row may have come or gone before
 * from_ns. Past POD_LABEL_ROWS_MAX, the oldest rows become one, with the labels that they have in
 * common. This waits for the server.
 */
struct error *catalog_link_pod_labels(Transaction *transaction, struct pod_key pod,
				      int64_t from_ns);

struct error *catalog_add_pod_label_name(Transaction *transaction, int64_t host, const char *name,
					 int64_t first_ns, int64_t last_ns);

/* Listings. A row's texts are valid during the handler's call. */

struct pod_search {
	const char *const *hosts; /* from 1 to CATALOG_IDS_AT_ONCE names */
	size_t host_count;
	int64_t from_ns, to_ns; /* the pods that were listed in this time, */
	const char *uid;        /* or else this one of the first host */
};

/*
 * The pods come first. Containers and labels may also come for pods that ended just before the
 * time. Their two handlers may be NULL.
 */
struct pod_handlers {
	struct error *(*pod)(void *context, const struct pod_row *pod);
	struct error *(*container)(void *context, const char *host, const char *uid, int64_t hash,
				   const char *name);
	/* In any order, and without the rows that change nothing. distance_ns is not set. */
	struct error *(*labels)(void *context, const char *host, const char *uid,
				const struct pod_labels_row *row);
	void *context;
};

struct error *catalog_list_pods(Transaction *transaction, const struct pod_search *search,
				const struct pod_handlers *handlers);

/* These two append copies. The first takes no account of the search's time. */
struct error *catalog_list_hosts_with_pods(Transaction *transaction,
					   const struct pod_search *search, GPtrArray *hosts);
struct error *catalog_list_pod_label_names(Transaction *transaction,
					   const struct pod_search *search, GPtrArray *names);

typedef struct error *recent_pod_handler(void *context, const struct pod_row *pod, int64_t first_ns,
					 int64_t last_ns);

/* The pods of all hosts that were listed since from_ns, in the order of their first listing. */
struct error *catalog_list_recent_pods(Transaction *transaction, int64_t from_ns,
				       recent_pod_handler *handler, void *context);

typedef struct error *label_change_handler(void *context, const char *host, int64_t time_ns,
					   const char *changed);

/* The changes of any pod's labels after from_ns and up to to_ns, in order of time. */
struct error *catalog_list_pod_label_changes(Transaction *transaction, int64_t from_ns,
					     int64_t to_ns, label_change_handler *handler,
					     void *context);

/* A pod has expired once its host has no samples or sums from a day after it was last listed. */
struct error *catalog_list_hosts_with_expired_pods(Transaction *transaction, int64_t now_ns,
						   GArray *ids);
struct error *catalog_delete_expired_pods(Transaction *transaction, int64_t host, int64_t now_ns);
