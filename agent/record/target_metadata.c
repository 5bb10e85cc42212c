#include "agent/record/target_metadata.h"

#include <sys/stat.h>

#include "agent/host/host_clock.h"
#include "shared/chunk/envelope.h"
#include "shared/chunk/stream_target.h"

static uint64_t inode_of(const char *path)
{
	struct stat status;
	return path && stat(path, &status) == 0 ? status.st_ino : 0;
}

/* The directory of the cgroup that holds all of the named processes, or NULL. */
static char *common_cgroup(const Target *target, const Cgroups *cgroups)
{
	g_autofree char *common = NULL;
	for (unsigned i = 0; i < target->pids->len; i++) {
		g_autofree char *own =
			cgroups_directory_of(cgroups, g_array_index(target->pids, pid_t, i));
		if (!own || (common && strcmp(own, common) != 0))
			return NULL;
		common = common ?: g_steal_pointer(&own);
	}
	return g_steal_pointer(&common);
}

json_t *target_metadata_pack(const Counters *counters, const Cgroups *cgroups)
{
	static const enum stream_target_kind kinds[] = {
		[TARGET_COMMAND] = STREAM_TARGET_COMMAND,
		[TARGET_PIDS] = STREAM_TARGET_PIDS,
		[TARGET_CGROUP] = STREAM_TARGET_CGROUP,
		[TARGET_HOST] = STREAM_TARGET_HOST,
	};
	const Target *target = counters->target;
	uint64_t since_ns = host_clock_now();
	g_autofree char *directory = target->kind == TARGET_CGROUP ? g_strdup(target->directory)
								   : common_cgroup(target, cgroups);
	g_autofree char *path = directory ? cgroups_path_of_directory(cgroups, directory) : NULL;
	return stream_target_pack(&(struct stream_target){
		.kind = kinds[target->kind],
		.since_ns = since_ns,
		.pid_namespace = inode_of("/proc/self/ns/pid"),
		.cgroup_root = cgroups_root_id(cgroups),
		.sample_cgroups =
			event_table_at(counters->events, 0)->attr.sample_type & PERF_SAMPLE_CGROUP,
		.cgroup_id = inode_of(directory),
		.cgroup = path,
	});
}

static int compare_pids(const void *first, const void *second)
{
	uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
	return (a > b) - (a < b);
}

GArray *target_metadata_list_processes(const Machine *machine)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(uint32_t));
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	g_autoptr(GPtrArray) threads = machine_threads(machine);
	for (unsigned i = 0; i < threads->len; i++) {
		const struct thread *thread = threads->pdata[i];
		uint32_t pid = thread->process->pid;
		if (!thread->exited && !thread->process->superseded && (pid_t)pid > 0 &&
		    g_hash_table_add(listed, GUINT_TO_POINTER(pid)))
			g_array_append_val(pids, pid);
	}
	g_array_sort(pids, compare_pids);
	return pids->len <= ENVELOPE_PROCESSES_MAX ? g_steal_pointer(&pids) : NULL;
}
