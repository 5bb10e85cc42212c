/* Takes from a Pod object of the Kubernetes API the little that chunks list. */
#pragma once

#include "shared/chunk/pods.h"

typedef struct pod_object {
	struct pod_entry entry; /* without since_ns. It passes pod_entry_check(). */
	const char *object_uid; /* differs from the entry's for the mirror of a static pod */
	bool owned;             /* the workload comes from an owner */
	bool finished;          /* none of its containers will run again */
	bool is_mere_claim;     /* a mirror on which no kubelet has reported */
	json_t *source;         /* borrowed */
	char *workload;
} PodObject;

/* pod borrows from source, and must be cleared also after a failure. */
struct error *pod_object_read(json_t *source, struct pod_object *pod);
void pod_object_clear(struct pod_object *pod);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PodObject, pod_object_clear)

/*
 * The Unix second, by the API server's clock, in or before which the labels changed from earlier.
 * It is 0 if the object does not tell.
 */
int64_t pod_object_labels_changed_at(const struct pod_object *pod, json_t *earlier);
