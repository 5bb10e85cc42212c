#include "shared/chunk/stream_target.h"

static const char *const kind_names[] = {
	[STREAM_TARGET_UNKNOWN] = "",  [STREAM_TARGET_COMMAND] = "command",
	[STREAM_TARGET_PIDS] = "pids", [STREAM_TARGET_CGROUP] = "cgroup",
	[STREAM_TARGET_HOST] = "host",
};

json_t *stream_target_pack(const struct stream_target *target)
{
	return json_pack("{ss so so so sb so so}", "kind", kind_names[target->kind], "since_ns",
			 json_count(target->since_ns), "pid_namespace",
			 json_count(target->pid_namespace), "cgroup_root",
			 json_count(target->cgroup_root), "sample_cgroups", target->sample_cgroups,
			 "cgroup_id", json_count(target->cgroup_id), "cgroup",
			 json_text(target->cgroup ?: ""));
}

static uint64_t number_of(json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

struct stream_target stream_target_unpack(json_t *object)
{
	const char *kind = json_string_value(json_object_get(object, "kind"));

	for (size_t i = STREAM_TARGET_UNKNOWN + 1; i < G_N_ELEMENTS(kind_names); i++) {
		if (g_strcmp0(kind, kind_names[i]) != 0)
			continue;
		return (struct stream_target){
			.kind = i,
			.since_ns = number_of(object, "since_ns"),
			.pid_namespace = number_of(object, "pid_namespace"),
			.cgroup_root = number_of(object, "cgroup_root"),
			.sample_cgroups = json_is_true(json_object_get(object, "sample_cgroups")),
			.cgroup_id = number_of(object, "cgroup_id"),
			.cgroup = json_string_value(json_object_get(object, "cgroup")) ?: "",
		};
	}
	return (struct stream_target){ .cgroup = "" };
}
