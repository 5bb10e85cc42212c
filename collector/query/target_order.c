#include "collector/query/target_order.h"

static bool share_cgroup_root(const struct stream_target *a, const struct stream_target *b)
{
	return a->cgroup_root && a->cgroup_root == b->cgroup_root;
}

bool target_has_cgroup(const struct stream_target *target, const char *path)
{
	size_t length = strlen(target->cgroup);

	return length && g_str_has_prefix(path, target->cgroup) &&
	       (!path[length] || path[length] == '/' || target->cgroup[length - 1] == '/');
}

bool target_contains(const struct stream_target *outer, const struct stream_target *inner)
{
	if (outer->kind != STREAM_TARGET_CGROUP || inner->kind == STREAM_TARGET_HOST)
		return outer->kind == STREAM_TARGET_HOST;
	return (outer->cgroup_id && outer->cgroup_id == inner->cgroup_id) ||
	       (share_cgroup_root(outer, inner) && target_has_cgroup(outer, inner->cgroup));
}

bool target_recognises(const struct stream_target *target, const struct stream_target *other)
{
	if (stream_target_is_tasks(target))
		return target->pid_namespace && target->pid_namespace == other->pid_namespace;
	if (target->kind == STREAM_TARGET_CGROUP)
		return (other->kind == STREAM_TARGET_CGROUP && target_contains(target, other)) ||
		       (*target->cgroup && other->sample_cgroups &&
			share_cgroup_root(target, other));
	return target->kind == STREAM_TARGET_HOST;
}

bool targets_are_disjoint(const struct stream_target *a, const struct stream_target *b)
{
	return a->kind == STREAM_TARGET_CGROUP && b->kind == STREAM_TARGET_CGROUP &&
	       !target_contains(a, b) && !target_contains(b, a);
}

static size_t narrowness(const struct stream_target *target)
{
	if (stream_target_is_tasks(target))
		return SIZE_MAX;
	if (target->kind == STREAM_TARGET_CGROUP)
		return 1 + strlen(target->cgroup);
	return 0;
}

int target_compare(const struct stream_target *a, bool a_demoted, const struct stream_target *b,
		   bool b_demoted)
{
	int order = (narrowness(a) > narrowness(b)) - (narrowness(a) < narrowness(b));

	if (a_demoted != b_demoted)
		return a_demoted ? -1 : 1;
	return a_demoted ? -order : order;
}
