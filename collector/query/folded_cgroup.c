/*
 * The text is JSON: [NAMESPACE, WORKLOAD, HOST, PATH]. A pod's names never change once they are
 * known. A pod without names keeps its host and path instead, since it may get them later.
 */
#include "collector/query/folded_cgroup.h"

#include "collector/segment/segment.h"

bool folded_cgroup_has_key(const char *name)
{
	enum sample_key key = pod_key_in_table(name);

	return !key_pod_label_name(name) &&
	       (key == SAMPLE_KEY_SERVICE || key == SAMPLE_KEY_NAMESPACE ||
		key == SAMPLE_KEY_WORKLOAD);
}

/* A unit's name loses one _ at its start, as systemd's do. */
static char *path_of_service(const char *cgroup)
{
	g_autofree char *unit = key_value_service_unit(cgroup);

	return *unit ? g_strconcat("/_", unit, NULL) : g_strdup("");
}

struct error *folded_cgroup_make(Pods *pods, const char *host, const char *cgroup, char **text)
{
	struct task_fields task = { .cgroup = cgroup };
	g_autofree char *uid = key_value_of_task(&task, SAMPLE_KEY_POD);
	struct pod_names names;

	TRY(pods_find(pods, host, cgroup, 0, &names));

	bool is_unnamed = *uid && !*names.namespace;
	g_autofree char *path =
		is_unnamed ? key_value_of_task(&task, SAMPLE_KEY_CGROUP) : path_of_service(cgroup);
	g_autoptr(json_t) texts =
		json_pack("[ssss]", names.namespace, names.workload, is_unnamed ? host : "", path);
	*text = json_dumps(texts, JSON_COMPACT);
	return NULL;
}

struct error *folded_cgroup_read(Pods *pods, const char *text, FoldedCgroup *folded)
{
	struct pod_names *names = &folded->names;
	const char *host = "";

	*folded = (FoldedCgroup){ json_loads(text, 0, NULL), "", { "", "", "", "", "" } };
	if (*text && json_unpack(folded->texts, "[ssss]", &names->namespace, &names->workload,
				 &host, &folded->cgroup))
		return segment_malformed("a folded cgroup");
	return *host ? pods_find(pods, host, folded->cgroup, 0, names) : NULL;
}

void folded_cgroup_clear(FoldedCgroup *folded)
{
	json_decref(folded->texts);
}
