#include "collector/query/container.h"

#include <glib.h>
#include <stdbool.h>

enum {
	CONTAINER_ID_SIZE = 64
};

/*
 * Docker, containerd, CRI-O and Podman all name a cgroup after the container's 64 hex digits, bare
 * or as PREFIX-ID.scope. The last one wins, for a container within another.
 */
char *container_of_cgroup(const char *path)
{
	const char *found = NULL;

	for (const char *at = path; *at;) {
		size_t digits = strspn(at, "0123456789abcdef");

		/* conmon watches a container from outside it. */
		bool watcher = at - path >= (long)strlen("conmon-") &&
			       g_str_has_prefix(at - strlen("conmon-"), "conmon-");
		if (digits == CONTAINER_ID_SIZE && !watcher)
			found = at;
		at += MAX(digits, 1);
	}
	return found ? g_strndup(found, CONTAINER_ID_SIZE) : g_strdup("");
}
