#pragma once

/* The container's id in a cgroup's path, or "". The caller frees it. */
char *container_of_cgroup(const char *path);
