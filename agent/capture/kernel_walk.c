#include "agent/capture/kernel_walk.h"

#include <bpf/bpf.h>
#include <inttypes.h>
#include <sys/ioctl.h>

#include "agent/capture/walk_filter.h"
#include "agent/events/filter_steps.h"
#include "agent/events/plan.h"
#include "agent/host/procfs.h"
#include "agent/unwind/architecture.h"
#include "shared/files.h"

struct kernel_walk {
	const Target *target;
	WalkPrograms *programs;
	bool filters_hits; /* the program for tracepoints can tell the target's tasks */
	/*
	 * A program belongs to its tracepoint, whichever event it was given to. So each has one
	 * event that never counts and only holds the program. This maps holder_key() to a struct
	 * holder.
	 */
	GHashTable *holders;
};

typedef struct holder {
	int fd;
	WalkFilter *filter; /* the program, if it walks only the hits that pass one; or NULL */
} Holder;

static void holder_free(Holder *holder)
{
	fd_close(holder->fd);
	walk_filter_free(holder->filter);
	g_free(holder);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Holder, holder_free)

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
			       .holders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
								(GDestroyNotify)holder_free) };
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

static char *holder_key(const EventSpec *spec)
{
	return g_strdup_printf("%" PRIu64 " %d %s", (uint64_t)spec->attr.config,
			       spec->rationed_walks, spec->filtered_walks ? spec->filter : "");
}

/*
 * Runs on a thread of its own, and returns the descriptor. A uprobe traps in every process with a
 * live task that has an event for it, and so would slow the agent down.
 */
static void *open_holder(void *tracepoint)
{
	struct perf_event_attr attr = { .size = sizeof(attr),
					.type = PERF_TYPE_TRACEPOINT,
					.config = GPOINTER_TO_SIZE(tracepoint),
					.disabled = true };
	return GINT_TO_POINTER(sys_perf_event_open(&attr, 0, -1, -1, 0));
}

static bool set_program(KernelWalk *walk, int holder, enum entry_program entry)
{
	if (ioctl(holder, PERF_EVENT_IOC_SET_BPF, walk_programs_entry_fd(walk->programs, entry)))
		return false;
	g_autoptr(Error) err = walk_programs_serve(walk->programs, entry);
	return !err;
}

/* The kernel takes the one that fits the kind of tracepoint. */
static bool set_walker(KernelWalk *walk, int holder, bool rationed)
{
	return set_program(walk, holder, rationed ? ENTRY_RATIONED : ENTRY_HIT) ||
	       set_program(walk, holder, rationed ? ENTRY_RATIONED_PROBE : ENTRY_PROBE);
}

/* A kprobe or uprobe refuses it, since its fields are read only after its programs have run. */
static bool set_filtered_walker(KernelWalk *walk, Holder *holder, const EventSpec *spec)
{
	struct compiled_filter filter = { 0 };
	g_autoptr(Error) err = walk_programs_serve(walk->programs, ENTRY_HIT);
	if (err || !filter_compile_for_tracepoint(&spec->tracepoint, spec->filter, &filter))
		return false;
	holder->filter =
		walk_filter_load(&filter, walk_programs_entry_fd(walk->programs, ENTRY_HIT));
	return holder->filter && ioctl(holder->fd, PERF_EVENT_IOC_SET_BPF,
				       walk_filter_program_fd(holder->filter)) == 0;
}

/* Attaches the program that the spec's rationed_walks and filtered_walks ask for. */
static bool attach_to_tracepoint(KernelWalk *walk, const EventSpec *spec)
{
	g_autofree char *key = holder_key(spec);
	if (!walk->filters_hits || g_hash_table_contains(walk->holders, key))
		return walk->filters_hits;
	GThread *opener =
		g_thread_try_new("holder", open_holder, GSIZE_TO_POINTER(spec->attr.config), NULL);
	g_autoptr(Holder) holder = g_new0(Holder, 1);
	holder->fd = opener ? GPOINTER_TO_INT(g_thread_join(opener)) : -1;
	if (holder->fd < 0 ||
	    !(spec->filtered_walks ? set_filtered_walker(walk, holder, spec)
				   : set_walker(walk, holder->fd, spec->rationed_walks)))
		return false;
	g_hash_table_insert(walk->holders, g_steal_pointer(&key), g_steal_pointer(&holder));
	return true;
}

/* In a group that is read as one, the leader's samples stand for all. */
static bool takes_samples(const GPtrArray *group, unsigned member)
{
	return member == 0 ||
	       !(((const EventSpec *)group->pdata[member])->attr.sample_type & PERF_SAMPLE_READ);
}

typedef bool spec_test(const EventSpec *spec, const void *context);

static bool any_sampled_tracepoint(const GPtrArray *plan, spec_test *test, const void *context)
{
	for (unsigned i = 0; i < plan->len; i++) {
		const GPtrArray *group = plan->pdata[i];
		for (unsigned j = 0; j < group->len; j++) {
			const EventSpec *spec = group->pdata[j];
			if (spec->attr.type == PERF_TYPE_TRACEPOINT && takes_samples(group, j) &&
			    spec->attr.sample_type & PERF_SAMPLE_REGS_USER && test(spec, context))
				return true;
		}
	}
	return false;
}

static bool samples_every_hit_of(const EventSpec *spec, const void *attr)
{
	return spec->attr.config == ((const struct perf_event_attr *)attr)->config &&
	       !spec->attr.freq && spec->attr.sample_period == 1 && !spec->filter;
}

static bool needs_ration_at(const EventSpec *spec, const void *attr)
{
	struct compiled_filter filter;
	return spec->attr.config == ((const struct perf_event_attr *)attr)->config &&
	       (spec->attr.freq || spec->attr.sample_period != 1 || !spec->filter ||
		!filter_compile_for_tracepoint(&spec->tracepoint, spec->filter, &filter));
}

/*
 * Returns whether all its stacks are walked. A tracepoint's program runs at every hit, so without a
 * ration it would undo the saving of a longer period, or of a filter.
 */
static bool prepare_event(KernelWalk *walk, const GPtrArray *plan, EventSpec *spec)
{
	const struct perf_event_attr *attr = &spec->attr;
	if (!attr_copies_stacks(attr) || attr->type != PERF_TYPE_TRACEPOINT)
		return attr_copies_stacks(attr);
	/* A probe's program calls the walk itself, for the hits that it samples. */
	if (spec->probe) {
		g_autoptr(Error) err = walk_programs_serve(walk->programs, ENTRY_PROBE);
		return walk->filters_hits && !err;
	}
	if (any_sampled_tracepoint(plan, samples_every_hit_of, attr))
		return attach_to_tracepoint(walk, spec);
	/* A rationed walk of the same hit could take the place of a filtered one. */
	spec->filtered_walks = spec->filter && !any_sampled_tracepoint(plan, needs_ration_at, attr);
	if (spec->filtered_walks && attach_to_tracepoint(walk, spec))
		return true;
	spec->filtered_walks = false;
	spec->rationed_walks = true;
	spec->rationed_walks = attach_to_tracepoint(walk, spec);
	return false;
}

void kernel_walk_take_events(KernelWalk *walk, GPtrArray *plan)
{
	for (unsigned i = 0; i < plan->len; i++) {
		const GPtrArray *group = plan->pdata[i];
		bool taken = false;
		for (unsigned j = 0; j < group->len; j++) {
			if (takes_samples(group, j))
				taken = prepare_event(walk, plan, group->pdata[j]);
			if (taken)
				attr_walk_in_kernel(&((EventSpec *)group->pdata[j])->attr);
		}
	}
}

static bool uses_holder(const EventSpec *spec, const void *key)
{
	g_autofree char *own = holder_key(spec);
	return (attr_walks_stacks(&spec->attr) || spec->rationed_walks) && g_str_equal(own, key);
}

static gboolean is_unused(void *key, void *holder, void *plan)
{
	return !any_sampled_tracepoint(plan, uses_holder, key);
}

static bool is_any(const EventSpec *spec, const void *context)
{
	return true;
}

void kernel_walk_keep_only(KernelWalk *walk, const GPtrArray *plan)
{
	g_hash_table_foreach_remove(walk->holders, is_unused, (void *)plan);
	if (any_sampled_tracepoint(plan, is_any, NULL))
		return;
	walk_programs_unload(walk->programs, ENTRY_HIT);
	walk_programs_unload(walk->programs, ENTRY_PROBE);
}

/* A ring is drained when it is at most half full, so the credit never runs out for long. */
void kernel_walk_fit_buffers(KernelWalk *walk, Buffers *buffers)
{
	struct walk_settings *settings = walk_programs_maps(walk->programs)->settings;
	settings->copy_credit = buffers_ring_size(buffers) / 8 * 5;
	drain_count_passes(buffers->drain, &settings->drains);
}

void kernel_walk_follow_cgroup(KernelWalk *walk)
{
	set_cgroup(walk);
}
