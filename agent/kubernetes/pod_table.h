/*
 * Holds the node's pods, and knows which of them the next chunk must list. The watch's thread
 * changes it, and the recording's thread takes from it. Times are on the records' clock.
 */
#pragma once

#include "agent/kubernetes/pod_object.h"

enum {
	POD_TABLE_MAX = 8192,
	/* States of one pod that are kept between two chunks, beside its latest. */
	POD_TABLE_HISTORY_MAX = 16,
};

typedef struct pod_table PodTable;

PodTable *pod_table_new(void);
void pod_table_free(PodTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PodTable, pod_table_free)

/* When news of a pod came. */
struct pod_arrival {
	uint64_t now;
	int64_t wall_ns;
	uint64_t earliest; /* what it tells happened after this. It is now, unless the news is late.
			    */
};

/* A failure changes no pod. */
struct error *pod_table_update(PodTable *table, const struct pod_object *pod,
			       const struct pod_arrival *arrival);
void pod_table_remove(PodTable *table, const struct pod_object *pod);
void pod_table_count_omitted(PodTable *table);

/* The second call removes the pods that no update has named since the first. */
void pod_table_begin_sync(PodTable *table);
void pod_table_end_sync(PodTable *table);

/* An array for the envelope's pods, which may be empty. What does not fit stays for the next. */
json_t *pod_table_take(PodTable *table, uint64_t now, bool new_stream);

struct pod_table_counts {
	uint64_t pods;
	uint64_t updates; /* so far */
	uint64_t omitted; /* states of pods that no chunk will list */
};
struct pod_table_counts pod_table_counts(PodTable *table);
