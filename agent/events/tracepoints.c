#include "agent/events/tracepoints.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <tracefs.h>
#include <unistd.h>

#include "agent/host/kernel_files.h"

typedef char *TracefsName;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TracefsName, tracefs_list_free)

struct error *tracepoints_check_access(void)
{
	const char *directory = tracefs_tracing_dir();
	if (!directory)
		return error_new(ERROR_DENIED,
				 "tracepoints need tracefs, which is not mounted: run as root, or "
				 "`mount -t tracefs -o mode=755 nodev /sys/kernel/tracing`");

	g_autofree char *events = g_build_filename(directory, "events", NULL);
	/* Unlike access() and eaccess(), this counts the capabilities of a user other than root. */
	if (faccessat(AT_FDCWD, events, R_OK | X_OK, AT_EACCESS) != 0)
		return error_new(ERROR_DENIED,
				 "this user cannot read the tracepoints in %s: run as root, or "
				 "`mount -o remount,mode=755,gid=%u %s`",
				 directory, getgid(), directory);
	return NULL;
}

static struct error *add_tracepoint(const char *system, const char *name, GPtrArray *specs)
{
	const char *directory = tracefs_tracing_dir();
	g_autofree char *id = kernel_file_text("%s/events/%s/%s/id", directory, system, name);
	if (!id && errno == ENOENT)
		return NULL; /* ftrace's own events have none, and cannot be sampled */
	g_autofree char *format =
		id ? kernel_file_text("%s/events/%s/%s/format", directory, system, name) : NULL;
	if (!format)
		return error_errno(errno, "reading %s/events/%s/%s", directory, system, name);

	g_autofree char *full_name = g_strconcat(system, ":", name, NULL);
	struct event_spec *spec = event_spec_add(specs, full_name, PERF_TYPE_TRACEPOINT,
						 g_ascii_strtoull(id, NULL, 10));
	spec->tracepoint = (struct tracepoint){
		.system = g_strdup(system),
		.format = g_strconcat(format, "\n", NULL),
		.long_size = sizeof(long),
	};
	return NULL;
}

static void list_matches(const char *system_pattern, const char *name_pattern, GPtrArray *names)
{
	g_autoptr(TracefsName) systems = tracefs_event_systems(NULL);
	for (char **system = systems; system && *system; system++) {
		if (fnmatch(system_pattern, *system, FNM_CASEFOLD) != 0)
			continue;
		g_autoptr(TracefsName) events = tracefs_system_events(NULL, *system);
		for (char **event = events; event && *event; event++)
			if (fnmatch(name_pattern, *event, FNM_CASEFOLD) == 0)
				g_ptr_array_add(names, g_strconcat(*system, ":", *event, NULL));
	}
}

struct error *tracepoints_find(const char *pattern, GPtrArray *specs)
{
	g_auto(GStrv) parts = g_strsplit(pattern, ":", 2);
	if (g_strv_length(parts) != 2 || !*parts[0] || !*parts[1])
		return NULL;
	TRY(tracepoints_check_access());

	g_autofree char *exact =
		g_build_filename(tracefs_tracing_dir(), "events", parts[0], parts[1], NULL);
	if (g_file_test(exact, G_FILE_TEST_IS_DIR))
		return add_tracepoint(parts[0], parts[1], specs);

	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	list_matches(parts[0], parts[1], names);
	for (unsigned i = 0; i < names->len; i++) {
		g_auto(GStrv) match = g_strsplit(names->pdata[i], ":", 2);
		TRY(add_tracepoint(match[0], match[1], specs));
	}
	return NULL;
}

void tracepoints_list(GPtrArray *names)
{
	list_matches("*", "*", names);
}
