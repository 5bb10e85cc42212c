#include "agent/probes/probes.h"

#include <inttypes.h>
#include <malloc.h>

#include "agent/events/probe_spec.h"
#include "agent/probes/probe.h"
#include "agent/probes/return_addresses.h"
#include "agent/unwind/architecture.h"
#include "shared/log.h"

struct running_probe {
	GPtrArray *group; /* of its one event, from the first plan that had it */
	Probe *probe;
	bool warned;
};

struct probes {
	const Target *target;
	ProbeFollower *follower;
	enum breakpoints breakpoints;
	char *program;
	Attacher *attacher;         /* NULL while no probe runs */
	ReturnAddresses *addresses; /* NULL until one has */
	GArray *running;
};

static void clear_running(void *data)
{
	struct running_probe *running = data;
	probe_free(running->probe);
	g_ptr_array_unref(running->group);
}

Probes *probes_new(const Target *target, ProbeFollower *follower, enum breakpoints breakpoints,
		   const char *program)
{
	Probes *probes = g_new(Probes, 1);
	*probes = (Probes){ target, follower, breakpoints, g_strdup(program),
			    .running = g_array_new(false, false, sizeof(struct running_probe)) };
	g_array_set_clear_func(probes->running, clear_running);
	return probes;
}

void probes_free(Probes *probes)
{
	if (!probes)
		return;
	g_array_unref(probes->running);
	attacher_free(probes->attacher);
	return_addresses_free(probes->addresses);
	g_free(probes->program);
	g_free(probes);
}

struct error *probes_check_support(const Target *target, const struct kernel_support *support)
{
	if (!architecture_native())
		return error_new(ERROR_FAILED, "probes need x86-64 or arm64");
	if (!support->lost_counters)
		return error_new(ERROR_FAILED, "probes need Linux 6.0");
	TRY(attacher_check_kernel());
	if (target_kind_is_tasks(target->kind) && !target->filter)
		return error_new(ERROR_DENIED,
				 "probes need BPF: root or CAP_SYS_ADMIN, and a kernel with BTF");
	return NULL;
}

static struct running_probe *running_at(const Probes *probes, unsigned index)
{
	return &g_array_index(probes->running, struct running_probe, index);
}

static struct running_probe *find_running(const Probes *probes, const GPtrArray *group)
{
	for (unsigned i = 0; i < probes->running->len; i++)
		if (event_specs_equal(running_at(probes, i)->group, group))
			return running_at(probes, i);
	return NULL;
}

static struct error *prepare(Probes *probes, const struct kernel_support *support)
{
	TRY(probes_check_support(probes->target, support));
	set_libbpf_log();
	if (!probes->addresses)
		TRY(return_addresses_new(&probes->addresses));
	if (probes->attacher || probes->breakpoints == BREAKPOINTS_NONE)
		return NULL;
	return attacher_new(probes->target, probes->breakpoints, probes->program,
			    &probes->attacher);
}

static struct error *start_probe(Probes *probes, GPtrArray *group, const KernelWalk *walk)
{
	struct probe_options options = {
		probes->target,
		probes->follower,
		probes->attacher,
		return_addresses_notes_fd(probes->addresses),
		walk ? walk_programs_entry_fd(kernel_walk_programs(walk), ENTRY_PROBE) : -1,
	};
	struct running_probe running = { group };
	TRY(probe_load(group->pdata[0], &options, &running.probe));
	malloc_trim(0); /* libbpf has read all of the kernel's types */
	g_ptr_array_ref(group);
	g_array_append_val(probes->running, running);
	return NULL;
}

struct error *probes_start(Probes *probes, const GPtrArray *plan,
			   const struct kernel_support *support, const KernelWalk *walk)
{
	for (unsigned i = 0; i < plan->len; i++) {
		GPtrArray *group = plan->pdata[i];
		const struct event_spec *spec = group->pdata[0];
		if (!spec->probe)
			continue;
		if (!find_running(probes, group)) {
			TRY(error_wrap(prepare(probes, support), "%s", spec->name));
			TRY(start_probe(probes, group, walk));
		}
		spec->probe->outputs_fd = probe_outputs_fd(find_running(probes, group)->probe);
	}
	return NULL;
}

static gboolean groups_equal(const void *a, const void *b)
{
	return event_specs_equal(a, b);
}

void probes_keep_only(Probes *probes, const GPtrArray *plan)
{
	for (unsigned i = probes->running->len; i-- > 0;)
		if (!g_ptr_array_find_with_equal_func(
			    (GPtrArray *)plan, running_at(probes, i)->group, groups_equal, NULL))
			g_array_remove_index(probes->running, i);
	if (probes->running->len == 0)
		g_clear_pointer(&probes->attacher, attacher_free);
}

struct error *probes_connect(Probes *probes, const Counters *counters)
{
	for (unsigned i = 0; i < probes->running->len; i++)
		probe_follow_cgroup(running_at(probes, i)->probe);
	return probes->addresses ? return_addresses_connect(probes->addresses, counters) : NULL;
}

bool probes_take_record(Probes *probes, const Counters *counters, Pipeline *pipeline,
			const struct record *record)
{
	return probes->addresses && return_addresses_take(probes->addresses, counters->events,
							  pipeline_machine(pipeline), record);
}

struct error *probes_report_missed(Probes *probes, const Counters *counters, Pipeline *pipeline,
				   uint64_t time, uint64_t *missed)
{
	for (unsigned i = 0; probes->running->len && i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		struct running_probe *running = find_running(probes, group->specs);
		uint64_t count =
			running && group->counters->len ? probe_take_missed(running->probe) : 0;
		if (!count)
			continue;
		if (!running->warned)
			log_warning("%s: %" PRIu64 " calls have no sample, and count as lost. The "
				    "kernel follows 64 nested calls in a thread, and a call must "
				    "start in the process that it returns in",
				    counter_group_leader(group)->name, count);
		running->warned = true;
		*missed += count;
		uint64_t id = g_array_index(group->counters, struct open_counter, 0).identity.id;
		TRY(pipeline_add_loss(pipeline, id, PERF_NO_ID, count, time));
	}
	return NULL;
}

uint64_t probes_count_hits(const Probes *probes, const GPtrArray *group)
{
	const struct running_probe *running = find_running(probes, group);
	return running ? probe_count_hits(running->probe) : 0;
}
