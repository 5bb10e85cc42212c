#include "collector/query/container.h"

#include <glib.h>

#define HEX_DIGITS "0123456789abcdef"

enum {
	CONTAINER_ID_SIZE = 64,
	STATIC_POD_UID_SIZE = 32,
};

/*
 * Docker, containerd, CRI-O and Podman all name a cgroup after the container's 64 hex digits, bare
 * or as PREFIX-ID.scope. The last one wins, for a container within another.
 */
char *container_of_cgroup(const char *path)
{
	const char *found = NULL;

	for (const char *at = path; *at;) {
		size_t digits = strspn(at, HEX_DIGITS);

		/* conmon watches a container from outside it. */
		bool watcher = at - path >= (long)strlen("conmon-") &&
			       g_str_has_prefix(at - strlen("conmon-"), "conmon-");
		if (digits == CONTAINER_ID_SIZE && !watcher)
			found = at;
		at += MAX(digits, 1);
	}
	return found ? g_strndup(found, CONTAINER_ID_SIZE) : g_strdup("");
}

bool is_container_id(const char *text)
{
	return strlen(text) == CONTAINER_ID_SIZE && !text[strspn(text, HEX_DIGITS)];
}

bool is_unit(const char *name)
{
	/* The kinds of unit that have processes. */
	static const char *const kinds[] = { ".service", ".scope", ".socket",
					     ".mount",   ".swap",  NULL };
	const char *kind = strrchr(name, '.');

	return kind && kind != name && g_strv_contains(kinds, kind);
}

char *unit_of_cgroup(const char *path)
{
	g_auto(GStrv) names = g_strsplit(path, "/", -1);
	const char *found = "";

	for (char **name = names; *name; name++) {
		/* systemd puts a _ before a name that could clash with the kernel's files. */
		if (is_unit(*name))
			found = *name + (**name == '_');
	}
	return g_strdup(found);
}

/* A UUID, or the hash that the kubelet gives a static pod. */
bool is_pod_uid(const char *text)
{
	return g_uuid_string_is_valid(text) ||
	       (strlen(text) == STATIC_POD_UID_SIZE && !text[strspn(text, HEX_DIGITS)]);
}

/*
 * The kubelet's cgroupfs driver writes ".../podUID/", and its systemd driver "...-podUID.slice",
 * with _ for each - of the uid.
 */
char *pod_of_cgroup(const char *path)
{
	char *found = g_strdup("");

	for (const char *at = path; (at = strstr(at, "pod")); at++) {
		if (at == path || (at[-1] != '/' && at[-1] != '-'))
			continue;

		const char *start = at + strlen("pod");
		size_t size = strspn(start, HEX_DIGITS "-_");
		g_autofree char *uid = g_strdelimit(g_strndup(start, size), "_", '-');
		if (is_pod_uid(uid) && strchr("/.", start[size])) {
			g_free(found);
			found = g_steal_pointer(&uid);
		}
	}
	return found;
}
