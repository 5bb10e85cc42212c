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

static bool share_cgroup_root(const struct stream_target *a, const struct stream_target *b)
{
	return a->cgroup_root && a->cgroup_root == b->cgroup_root;
}

bool stream_target_has_cgroup(const struct stream_target *target, const char *path)
{
	size_t length = strlen(target->cgroup);

	return length && g_str_has_prefix(path, target->cgroup) &&
	       (!path[length] || path[length] == '/' || target->cgroup[length - 1] == '/');
}

bool stream_target_contains(const struct stream_target *outer, const struct stream_target *inner)
{
	if (outer->kind != STREAM_TARGET_CGROUP || inner->kind == STREAM_TARGET_HOST)
		return outer->kind == STREAM_TARGET_HOST;
	return (outer->cgroup_id && outer->cgroup_id == inner->cgroup_id) ||
	       (share_cgroup_root(outer, inner) && stream_target_has_cgroup(outer, inner->cgroup));
}

bool stream_target_recognises(const struct stream_target *target, const struct stream_target *other)
{
	if (stream_target_is_tasks(target))
		return target->pid_namespace && target->pid_namespace == other->pid_namespace;
	if (target->kind == STREAM_TARGET_CGROUP)
		return (other->kind == STREAM_TARGET_CGROUP &&
			stream_target_contains(target, other)) ||
		       (*target->cgroup && other->sample_cgroups &&
			share_cgroup_root(target, other));
	return target->kind == STREAM_TARGET_HOST;
}

bool stream_target_is_disjoint(const struct stream_target *a, const struct stream_target *b)
{
	return a->kind == STREAM_TARGET_CGROUP && b->kind == STREAM_TARGET_CGROUP &&
	       !stream_target_contains(a, b) && !stream_target_contains(b, a);
}

static size_t narrowness(const struct stream_target *target)
{
	if (stream_target_is_tasks(target))
		return SIZE_MAX;
	if (target->kind == STREAM_TARGET_CGROUP)
		return 1 + strlen(target->cgroup);
	return 0;
}

int stream_target_compare(const struct stream_target *a, bool a_demoted,
			  const struct stream_target *b, bool b_demoted)
{
	int order = (narrowness(a) > narrowness(b)) - (narrowness(a) < narrowness(b));

	if (a_demoted != b_demoted)
		return a_demoted ? -1 : 1;
	return a_demoted ? -order : order;
}
