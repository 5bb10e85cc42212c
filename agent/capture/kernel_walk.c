#include "agent/capture/kernel_walk.h"

#include <bpf/bpf.h>
#include <sys/ioctl.h>

#include "agent/events/plan.h"
#include "agent/host/procfs.h"
#include "agent/unwind/architecture.h"
#include "shared/files.h"

enum {
	COPY_MAX = 1 << 20,
};

struct kernel_walk {
	const Target *target;
	WalkPrograms *programs;
	bool filters_hits; /* the program for tracepoints can tell the target's tasks */
	/*
	 * A program belongs to its tracepoint, whichever event it was given to. So each has one
	 * event that never counts and only holds the program. This maps its id to that descriptor.
	 */
	GHashTable *holders;
};

static void close_holder(void *fd)
{
	close(GPOINTER_TO_INT(fd));
}

/* Only the unified hierarchy's cgroups can be told in a BPF program. */
static bool set_cgroup(KernelWalk *walk)
{
	uint32_t first = 0;
	return bpf_map_update_elem(walk_programs_maps(walk->programs)->cgroup_fd, &first,
				   &walk->target->cgroup_fd, BPF_ANY) == 0;
}

static bool set_hit_filter(KernelWalk *walk)
{
	struct walk_settings *settings = walk_programs_maps(walk->programs)->settings;
	if (target_kind_is_tasks(walk->target->kind)) {
		settings->hit_filter = HITS_OF_MARKED;
		return walk->target->filter;
	}
	settings->hit_filter = walk->target->kind == TARGET_CGROUP ? HITS_OF_CGROUP : HITS_OF_ALL;
	return walk->target->kind == TARGET_HOST || set_cgroup(walk);
}

static struct error *load_programs(const Target *target, const struct kernel_support *support,
				   WalkPrograms **programs)
{
	if (!architecture_native())
		return error_new(ERROR_FAILED, "it needs x86-64 or arm64");
	if (!support->lost_counters)
		return error_new(ERROR_FAILED, "it needs Linux 6.0");
	if (!procfs_is_own())
		return error_new(ERROR_FAILED, "/proc is not that of the agent's pid namespace");
	if (!support->whole_host)
		return error_new(ERROR_DENIED, "it needs root, or CAP_BPF and CAP_PERFMON");
	struct error *err = walk_programs_load(
		target->filter ? task_filter_marks_fd(target->filter) : -1, programs);
	if (err && err->errnum == EPERM)
		return error_wrap(err, "it needs root, or CAP_BPF and CAP_PERFMON");
	return error_wrap(err, "it needs a kernel with BPF events and BTF");
}

struct error *kernel_walk_load(const Target *target, const struct kernel_support *support,
			       KernelWalk **walk)
{
	WalkPrograms *programs = NULL;
	TRY(load_programs(target, support, &programs));
	*walk = g_new(KernelWalk, 1);
	**walk = (KernelWalk){ target, programs,
			       .holders = g_hash_table_new_full(NULL, NULL, NULL, close_holder) };
	(*walk)->filters_hits = set_hit_filter(*walk);
	return NULL;
}

void kernel_walk_free(KernelWalk *walk)
{
	if (!walk)
		return;
	g_hash_table_unref(walk->holders);
	walk_programs_free(walk->programs);
	g_free(walk);
}

WalkPrograms *kernel_walk_programs(const KernelWalk *walk)
{
	return walk->programs;
}

/* The kernel refuses this kind of program for a kprobe or a uprobe. */
static bool attach_to_tracepoint(KernelWalk *walk, uint64_t id)
{
	if (g_hash_table_contains(walk->holders, GSIZE_TO_POINTER(id)))
		return true;
	g_autoptr(Error) err = walk_programs_serve_hits(walk->programs);
	struct perf_event_attr attr = {
		.size = sizeof(attr), .type = PERF_TYPE_TRACEPOINT, .config = id, .disabled = true
	};
	g_auto(Fd) fd = err ? -1 : sys_perf_event_open(&attr, 0, -1, -1, 0);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF,
			    walk_programs_entry_fd(walk->programs, ENTRY_HIT)) != 0)
		return false;
	g_hash_table_insert(walk->holders, GSIZE_TO_POINTER(id), GINT_TO_POINTER(g_steal_fd(&fd)));
	return true;
}

/* A tracepoint's program runs at every hit, so it would undo the saving of a longer period. */
static bool prepare_event(KernelWalk *walk, const struct perf_event_attr *attr)
{
	if (!attr_copies_stacks(attr))
		return false;
	return attr->type != PERF_TYPE_TRACEPOINT ||
	       (walk->filters_hits && !attr->freq && attr->sample_period == 1 &&
		attach_to_tracepoint(walk, attr->config));
}

void kernel_walk_take_events(KernelWalk *walk, GPtrArray *plan)
{
	for (unsigned i = 0; i < plan->len; i++) {
		const GPtrArray *group = plan->pdata[i];
		bool taken = false;
		for (unsigned j = 0; j < group->len; j++) {
			struct perf_event_attr *attr = &((EventSpec *)group->pdata[j])->attr;
			/* In a group that is read as one, the leader's samples stand for all. */
			if (j == 0 || !(attr->sample_type & PERF_SAMPLE_READ))
				taken = prepare_event(walk, attr);
			if (taken)
				attr_walk_in_kernel(attr);
		}
	}
}

static gboolean is_unused(void *id, void *fd, void *data)
{
	const GPtrArray *plan = data;
	for (unsigned i = 0; i < plan->len; i++) {
		const GPtrArray *group = plan->pdata[i];
		for (unsigned j = 0; j < group->len; j++) {
			const struct perf_event_attr *attr = &((EventSpec *)group->pdata[j])->attr;
			if (attr->type == PERF_TYPE_TRACEPOINT && attr_walks_stacks(attr) &&
			    attr->config == GPOINTER_TO_SIZE(id))
				return false;
		}
	}
	return true;
}

void kernel_walk_keep_only(KernelWalk *walk, const GPtrArray *plan)
{
	g_hash_table_foreach_remove(walk->holders, is_unused, (void *)plan);
}

/* The ring is drained when it is a quarter full, so two such copies fit on top of that. */
void kernel_walk_fit_ring(KernelWalk *walk, size_t ring_size)
{
	walk_programs_maps(walk->programs)->settings->copy_max = MIN(ring_size / 3, COPY_MAX);
}

void kernel_walk_follow_cgroup(KernelWalk *walk)
{
	set_cgroup(walk);
}
