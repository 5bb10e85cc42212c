/* What a cgroup's path tells of who runs in it. Each gives "" if nothing; the caller frees it. */
#pragma once

#include <stdbool.h>

/* The container's id. */
char *container_of_cgroup(const char *path);

/* The innermost systemd unit that is no slice. */
char *unit_of_cgroup(const char *path);

/* The Kubernetes pod's uid, spelled as kubectl shows it. */
char *pod_of_cgroup(const char *path);

/* Whether a text has the form of what the functions above find. */
bool is_container_id(const char *text);
bool is_unit(const char *name);
bool is_pod_uid(const char *text);
