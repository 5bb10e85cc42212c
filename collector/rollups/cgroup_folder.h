/* Folds the cgroups of a new rollup file's members, for the cohorts' sums by service. */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/segment/rollup.h"

typedef struct cgroup_folder {
	Catalog *catalog;
	struct dictionary *dictionary;
	/* uint32_t, by the cgroup's string. A pod's entry is that of the latest host. */
	GArray *folded;
	GArray *is_pods; /* bool, likewise */
} CgroupFolder;

CgroupFolder cgroup_folder_new(Catalog *catalog, struct dictionary *dictionary);
void cgroup_folder_clear(CgroupFolder *folder);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CgroupFolder, cgroup_folder_clear)

/* Fills in folded for the cgroups of a host's day, and tells whether one of them is a pod's. */
struct error *cgroup_folder_fold(CgroupFolder *folder, const char *host, int64_t day,
				 const Rollup *rollup, bool *has_pods);

/* Whether folded serves for these sums of several hosts, all of which it has had. */
bool cgroup_folder_serves(const CgroupFolder *folder, const Rollup *rollup);
