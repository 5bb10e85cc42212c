/*
 * Maps between cgroup ids, paths and directories in the hierarchy that perf events follow: the
 * version 1 hierarchy with the perf_event controller, else version 2.
 */
#pragma once

#include <sys/types.h>

#include "shared/bytes.h"
#include "shared/error.h"

typedef struct cgroups Cgroups;

/* Works without such a hierarchy too, and then finds nothing. */
Cgroups *cgroups_new(void);
void cgroups_free(Cgroups *cgroups);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Cgroups, cgroups_free)

/* The directory of a cgroup that is named by its directory or by its path in the hierarchy. */
struct error *cgroups_locate(const Cgroups *cgroups, const char *name, char **directory);

/* Appends the processes in a cgroup and below it to an array of pid_t. */
void cgroups_list_processes(const char *directory, GArray *pids);

/* The directory of the process's cgroup, or NULL. The caller frees it. */
char *cgroups_directory_of(const Cgroups *cgroups, pid_t pid);

/* A directory's path in the hierarchy, or NULL if it lies outside. The caller frees it. */
char *cgroups_path_of_directory(const Cgroups *cgroups, const char *directory);

/* The id of the cgroup that those paths start from, or 0. */
uint64_t cgroups_root_id(const Cgroups *cgroups);

/* Whether they start from the agent's own cgroup, as in a container without the host's mount. */
bool cgroups_start_at_own(const Cgroups *cgroups);

/* Remembers the process's cgroup, which may be gone by the time a sample asks for it. */
void cgroups_cache_process(Cgroups *cgroups, pid_t pid);

/* The path of the cgroup with this id, where pid was seen, or NULL. The caller frees it. */
char *cgroups_path(Cgroups *cgroups, uint64_t id, pid_t pid);
