/*
 * A folded cgroup stands for all cgroups with the same namespace, workload and service, on any
 * host. It is a text, which sums by service hold in place of a cgroup's path.
 */
#pragma once

#include "collector/query/pods.h"

/* Whether a folded cgroup gives the value of this key, for which key_reads_pods() is true. */
bool folded_cgroup_has_key(const char *key);

/* Gives a text that the caller frees. */
struct error *folded_cgroup_make(Pods *pods, const char *host, const char *cgroup, char **text);

typedef struct folded_cgroup {
	json_t *texts;
	const char *cgroup; /* a path that has the same service */
	struct pod_names names;
} FoldedCgroup;

struct error *folded_cgroup_read(Pods *pods, const char *text, FoldedCgroup *folded);
void folded_cgroup_clear(FoldedCgroup *folded);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FoldedCgroup, folded_cgroup_clear)
