#include "collector/rollups/cgroup_folder.h"

#include "collector/catalog/days.h"
#include "collector/query/folded_cgroup.h"

CgroupFolder cgroup_folder_new(Catalog *catalog, struct dictionary *dictionary)
{
	return (CgroupFolder){ catalog, dictionary, g_array_new(false, true, sizeof(uint32_t)),
			       g_array_new(false, true, sizeof(bool)) };
}

void cgroup_folder_clear(CgroupFolder *folder)
{
	g_array_unref(folder->folded);
	g_array_unref(folder->is_pods);
}

static uint32_t cgroup_at(const Rollup *rollup, unsigned group)
{
	return g_array_index(rollup_groups(rollup), struct rollup_group, group).cgroup;
}

static bool is_pods(const CgroupFolder *folder, uint32_t cgroup)
{
	return g_array_index(folder->is_pods, bool, cgroup);
}

static struct error *fold(CgroupFolder *folder, Pods *pods, const char *host, uint32_t cgroup)
{
	struct task_fields task = { .cgroup = dictionary_string(folder->dictionary, cgroup) };
	g_autofree char *uid = key_value_of_task(&task, SAMPLE_KEY_POD);
	g_autofree char *text = NULL;

	TRY(folded_cgroup_make(pods, host, task.cgroup, &text));
	g_array_index(folder->is_pods, bool, cgroup) = *uid != '\0';
	g_array_index(folder->folded, uint32_t, cgroup) =
		dictionary_add_string(folder->dictionary, text);
	return NULL;
}

struct error *cgroup_folder_fold(CgroupFolder *folder, const char *host, int64_t day,
				 const Rollup *rollup, bool *has_pods)
{
	g_autoptr(Pods) pods = pods_new(
		&(struct pods_options){ folder->catalog, NULL, hour_start_ns(day, 0),
					hour_start_ns(day + 1, 0), (const char *const[]){ NULL } });

	*has_pods = false;
	g_array_set_size(folder->folded, folder->dictionary->strings->len);
	g_array_set_size(folder->is_pods, folder->dictionary->strings->len);
	for (unsigned i = 0; i < rollup_groups(rollup)->len; i++) {
		uint32_t cgroup = cgroup_at(rollup, i);

		if (!g_array_index(folder->folded, uint32_t, cgroup) || is_pods(folder, cgroup))
			TRY(fold(folder, pods, host, cgroup));
		*has_pods |= is_pods(folder, cgroup);
	}
	return NULL;
}

bool cgroup_folder_serves(const CgroupFolder *folder, const Rollup *rollup)
{
	for (unsigned i = 0; i < rollup_groups(rollup)->len; i++) {
		uint32_t cgroup = cgroup_at(rollup, i);

		if (cgroup >= folder->folded->len || is_pods(folder, cgroup))
			return false;
	}
	return true;
}
