/*
 * A thread that watches the node's pods in the Kubernetes API, and tries again whatever goes wrong.
 * It outlives the streams whose chunks it fills.
 */
#pragma once

#include "agent/host/cgroups.h"
#include "agent/kubernetes/api_server.h"
#include "shared/chunk/envelope.h"

struct pod_watch_options {
	struct kubernetes_options kubernetes;
	const Cgroups *cgroups;   /* or NULL; needed only by pod_watch_start() */
	bool quiet;               /* logs no state, since the caller asks for it */
	unsigned request_seconds; /* the longest that one request lasts; 0 for the default */
};

typedef struct pod_watch PodWatch;

/* Sets *watch to NULL outside Kubernetes. The functions below accept that, but for the last. */
struct error *pod_watch_start(const struct pod_watch_options *options, PodWatch **watch);
void pod_watch_free(PodWatch *watch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PodWatch, pod_watch_free)

/* Sets the pods of a chunk that is being cut, and adds to its status. It does not wait. */
void pod_watch_fill(PodWatch *watch, struct envelope *envelope);

/* Waits while the first request has neither failed nor brought its pods, but no longer than this.
 */
void pod_watch_await_first(PodWatch *watch, uint64_t timeout_ns);

/* Why samples would get no names of pods. */
struct error *pod_watch_check(PodWatch *watch);
