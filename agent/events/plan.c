#include "agent/events/plan.h"

#include <inttypes.h>

#include "agent/events/filter.h"
#include "agent/events/names.h"
#include "agent/events/open.h"
#include "agent/events/pmu.h"
#include "agent/events/probe_spec.h"
#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "agent/symbols/kallsyms.h"
#include "agent/unwind/architecture.h"
#include "shared/log.h"
#include "shared/perf/idle.h"

/* The same on every host, with a PMU or without, so that a fleet can be summed. */
#define DEFAULT_EVENT "cpu-clock"
#define SWITCH_EVENT "sched:sched_switch"

struct planner {
	const struct plan_options *options;
	const struct kernel_support *support;
	bool inherit;
	bool defer_callchains;
	GPtrArray *groups;
};

static GPtrArray *add_group(struct planner *planner)
{
	GPtrArray *group = event_specs_new();
	g_ptr_array_add(planner->groups, group);
	return group;
}

static struct error *add_parsed_group(struct planner *planner, const struct parsed_group *parsed,
				      struct speed speed)
{
	g_autoptr(GPtrArray) specs = event_specs_new();
	for (unsigned i = 0; i < parsed->events->len; i++)
		TRY(event_names_resolve(PMU_ROOT, parsed->events->pdata[i], specs));

	GPtrArray *group = NULL;
	for (unsigned i = 0; i < specs->len; i++) {
		struct event_spec *spec = g_steal_pointer(&specs->pdata[i]);
		/* Outside braces, each tracepoint that a pattern matches stands alone. */
		if (!group || !parsed->braced)
			group = add_group(planner);
		g_ptr_array_add(group, spec);
		TRY(event_spec_modify(spec, parsed->modifiers));
		if (!spec->speed.value)
			spec->speed = speed;
	}
	return NULL;
}

static struct error *add_events(struct planner *planner, const char *text, struct speed speed)
{
	g_autoptr(GPtrArray) parsed = NULL;
	TRY(event_syntax_parse(text, &parsed));
	if (!speed.value)
		speed = planner->options->default_speed;
	for (unsigned i = 0; i < parsed->len; i++)
		TRY(add_parsed_group(planner, parsed->pdata[i], speed));
	return NULL;
}

static bool group_reads_counts(const GPtrArray *group)
{
	for (unsigned i = 0; i < group->len; i++)
		if (((const struct event_spec *)group->pdata[i])->reads_counts)
			return true;
	return false;
}

static struct event_spec *find_event(const struct planner *planner, const char *name,
				     GPtrArray **its_group)
{
	for (unsigned i = 0; i < planner->groups->len; i++) {
		GPtrArray *group = *its_group = planner->groups->pdata[i];
		for (unsigned j = 0; j < group->len; j++)
			if (strcmp(((struct event_spec *)group->pdata[j])->name, name) == 0)
				return group->pdata[j];
	}
	return NULL;
}

static struct error *add_offcpu_switch(struct planner *planner)
{
	if (!planner->support->kernel_samples) {
		g_autofree char *advice = permission_advice(PERMIT_TRACEPOINT_DATA);
		return error_new(ERROR_DENIED, "--trace-offcpu is not permitted: %s", advice);
	}
	GPtrArray *group = NULL;
	if (!find_event(planner, SWITCH_EVENT, &group))
		TRY(error_wrap(add_events(planner, SWITCH_EVENT, (struct speed){ 0 }),
			       "--trace-offcpu"));
	struct event_spec *spec = find_event(planner, SWITCH_EVENT, &group);
	g_assert(spec && group);
	if (group_reads_counts(group))
		return error_new(ERROR_USAGE,
				 "--trace-offcpu needs %s outside any :S group; to have it in one "
				 "too, write %s/name=switches/ there",
				 SWITCH_EVENT, SWITCH_EVENT);
	if (spec->filter)
		return error_new(ERROR_USAGE,
				 "--trace-offcpu needs every hit of %s; to record it with a filter "
				 "too, write %s/name=switches/",
				 SWITCH_EVENT, SWITCH_EVENT);
	spec->role = ROLE_OFFCPU_SWITCH;
	spec->speed = (struct speed){ .value = 1 };
	return NULL;
}

static bool times_waits_in_kernel(const struct planner *planner)
{
	return planner->options->trace_offcpu && planner->support->kernel_waits;
}

static struct speed choose_speed(const struct planner *planner, const struct event_spec *spec)
{
	GHashTable *speeds = planner->options->ordered_speeds;
	const struct speed *ordered = speeds ? g_hash_table_lookup(speeds, spec->name) : NULL;
	if (ordered && spec->role == ROLE_SAMPLED)
		return *ordered;
	if (spec->speed.value)
		return spec->speed;
	if (spec->attr.type == PERF_TYPE_TRACEPOINT)
		return (struct speed){ .value = 1 };
	return (struct speed){ .by_frequency = true, .value = DEFAULT_FREQUENCY };
}

static void set_speed(const struct planner *planner, struct event_spec *spec)
{
	struct speed *speed = &spec->speed;
	uint64_t max = planner->support->max_frequency;
	*speed = choose_speed(planner, spec);
	if (speed->by_frequency && speed->value > max) {
		if (speed->value != FREQUENCY_HIGHEST)
			log_warning("%s: lowering the frequency from %" PRIu64
				    " Hz to the kernel's "
				    "maximum of %" PRIu64 " Hz (kernel.perf_event_max_sample_rate)",
				    spec->name, speed->value, max);
		speed->value = max;
	}
	spec->attr.freq = speed->by_frequency;
	spec->attr.sample_period = speed->value;
}

/* Where it must, falls back to user space and adds :u to the name, as perf does. */
static void restrict_to_user_space(const struct planner *planner, struct event_spec *spec)
{
	if (planner->support->kernel_samples || spec->modes_given || spec->probe)
		return;
	spec->attr.exclude_kernel = spec->attr.exclude_hv = true;
	if (spec->renamed)
		return;
	g_autofree char *name = spec->name;
	const char *colon = strrchr(name, ':');
	bool has_modifiers =
		strchr(name, '/') || (colon && !colon[1 + strspn(colon + 1, EVENT_MODIFIERS)]);
	spec->name = g_strconcat(name, has_modifiers ? "u" : ":u", NULL);
}

static void set_normal_form(const struct planner *planner, struct perf_event_attr *attr)
{
	attr->sample_type = NORMAL_SAMPLE_FIELDS;
	attr->sample_id_all = true;
	attr->use_clockid = true;
	attr->clockid = SAMPLE_CLOCK;
	attr->inherit = planner->inherit;
	attr->read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING |
			    PERF_FORMAT_ID |
			    (planner->support->lost_counters ? PERF_FORMAT_LOST : 0);
}

static void set_callchain(const struct planner *planner, struct perf_event_attr *attr)
{
	attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	if (!planner->options->stack_copy)
		return;
	/* The kernel still follows frame pointers, for the part of a stack that the copy lacks. */
	attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr->sample_regs_user = architecture_native()->perf_mask;
	attr->sample_stack_user = planner->options->stack_copy;
}

static void set_sample_fields(const struct planner *planner, struct event_spec *spec)
{
	struct perf_event_attr *attr = &spec->attr;
	set_normal_form(planner, attr);
	/*
	 * With this field, the kernel samples a software event once each time, whatever its period.
	 * Without it, a hit of sched:sched_stat_runtime at period 1 gives a sample for each ns.
	 */
	if (attr->freq || (attr->type == PERF_TYPE_TRACEPOINT && attr->sample_period == 1))
		attr->sample_type |= PERF_SAMPLE_PERIOD;
	if (attr->type == PERF_TYPE_TRACEPOINT)
		attr->sample_type |= PERF_SAMPLE_RAW;
	if (planner->support->cgroups)
		attr->sample_type |= PERF_SAMPLE_CGROUP;
	/* Newer kernels refuse even user callchains to an unprivileged user without this. */
	attr->exclude_callchain_kernel = !planner->support->kernel_samples;

	/* A deferred stack comes after the sleep, so never for a thread that sleeps to the end. */
	if (spec->role == ROLE_OFFCPU_SWITCH) {
		set_callchain(planner, attr);
	} else if (!planner->options->no_callchains && !spec->no_callchains) {
		set_callchain(planner, attr);
		if (planner->defer_callchains)
			attr_set_flags(attr, attr_flags(attr) | ATTR_FLAG_DEFER_CALLCHAIN);
	}
}

/* A BPF program writes the samples, on any CPU and with any period. */
static void adapt_to_probe(struct perf_event_attr *attr)
{
	attr->inherit = false;
	attr->sample_type |= PERF_SAMPLE_PERIOD;
	attr_set_flags(attr, attr_flags(attr) & ~ATTR_FLAG_DEFER_CALLCHAIN);
}

/* The leader's samples stand for the members', so these have its speed and fields. */
static void follow_leader(struct event_spec *member, const struct event_spec *leader)
{
	member->attr.freq = leader->attr.freq;
	member->attr.sample_period = leader->attr.sample_period;
	member->attr.sample_type = leader->attr.sample_type & ~(uint64_t)PERF_SAMPLE_RAW;
	member->attr.sample_regs_user = leader->attr.sample_regs_user;
	member->attr.sample_stack_user = leader->attr.sample_stack_user;
	member->attr.read_format = leader->attr.read_format;
}

static void set_group_read(const struct planner *planner, GPtrArray *group)
{
	struct event_spec *leader = group->pdata[0];
	if (planner->inherit && !planner->support->inherited_reads) {
		log_warning(
			"%s: before Linux 6.12, :S works only with -a or --cgroup; each event of "
			"the group takes its own samples instead",
			leader->name);
		return;
	}
	leader->attr.sample_type |= PERF_SAMPLE_READ;
	if (group->len > 1)
		leader->attr.read_format |= PERF_FORMAT_GROUP;
	for (unsigned i = 1; i < group->len; i++)
		follow_leader(group->pdata[i], leader);
}

/* In a pid namespace, kernel threads have pid 0 too, and only names tell idling from them. */
static bool can_find_idle_task(void)
{
	if (!procfs_in_pid_namespace())
		return true;

	struct kernel_text text;
	g_autoptr(Error) err = kallsyms_find_text(KALLSYMS_PATH, false, &text);
	return !err;
}

/* An address alone does not tell whether the idle loop or a softirq has called a function. */
static void add_private_callchain(struct perf_event_attr *attr)
{
	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN)
		return;
	attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	attr->exclude_callchain_user = true;
}

/* Makes a CPU-wide clock record what is needed to tell idling from work. */
static void prepare_idle_detection(GPtrArray *group)
{
	const struct event_spec *leader = group->pdata[0];
	bool leader_reads = leader->attr.sample_type & PERF_SAMPLE_READ;
	for (unsigned i = 0; i < group->len; i++) {
		struct perf_event_attr *attr = &((struct event_spec *)group->pdata[i])->attr;
		const struct perf_event_attr *sampler = leader_reads ? &leader->attr : attr;
		if (!attr_is_clock(sampler) || sampler->exclude_kernel)
			continue;
		if (can_find_idle_task())
			add_private_callchain(attr);
		else if (attr_is_clock(attr))
			attr->exclude_idle = true;
	}
}

static void finish_group(const struct planner *planner, GPtrArray *group)
{
	for (unsigned i = 0; i < group->len; i++) {
		struct event_spec *spec = group->pdata[i];
		restrict_to_user_space(planner, spec);
		if (i > 0)
			spec->attr.pinned = spec->attr.exclusive = false;
		set_speed(planner, spec);
		set_sample_fields(planner, spec);
		if (spec->probe)
			adapt_to_probe(&spec->attr);
	}
	if (group_reads_counts(group))
		set_group_read(planner, group);
	if (!planner->inherit)
		prepare_idle_detection(group);
}

/* Reports tell events apart by name alone, so two events of one name would be summed. */
static struct error *check_names(const struct planner *planner)
{
	g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
	for (unsigned i = 0; i < planner->groups->len; i++) {
		const GPtrArray *group = planner->groups->pdata[i];
		for (unsigned j = 0; j < group->len; j++) {
			const struct event_spec *spec = group->pdata[j];
			if (!g_hash_table_add(names, spec->name))
				return error_new(ERROR_USAGE,
						 "the event %s is given twice; to record it twice, "
						 "rename one, as in cpu-clock/name=second/",
						 spec->name);
		}
	}
	if (g_hash_table_size(names) > EVENTS_MAX - 2)
		return error_new(ERROR_USAGE, "%u events are more than the limit of %d",
				 g_hash_table_size(names), EVENTS_MAX - 2);
	return NULL;
}

static struct perf_event_attr *add_dummy(struct planner *planner, enum event_role role)
{
	struct event_spec *spec = event_spec_add(add_group(planner), "dummy:u", 0, 0);
	spec->role = role;
	spec->attr = dummy_attr();
	spec->attr.sample_period = 1;
	spec->attr.mmap = true;
	set_normal_form(planner, &spec->attr);
	return &spec->attr;
}

static struct perf_event_attr *add_wait_output(struct planner *planner, const char *name,
					       enum event_role role)
{
	struct event_spec *spec = event_spec_add(add_group(planner), name, PERF_TYPE_SOFTWARE,
						 PERF_COUNT_SW_BPF_OUTPUT);
	spec->role = role;
	set_normal_form(planner, &spec->attr);
	spec->attr.sample_period = 1;
	spec->attr.inherit = false;
	spec->attr.sample_type |= PERF_SAMPLE_RAW;
	return &spec->attr;
}

static void add_wait_outputs(struct planner *planner)
{
	struct perf_event_attr *attr = add_wait_output(planner, OFFCPU_EVENT_NAME, ROLE_WAITS);
	set_callchain(planner, attr);
	if (planner->support->cgroups)
		attr->sample_type |= PERF_SAMPLE_CGROUP;
	add_wait_output(planner, "waits", ROLE_WAIT_RECORDS);
}

/* Side-band records have an event of their own, so that the count of lost samples is exact. */
static void add_own_events(struct planner *planner)
{
	if (times_waits_in_kernel(planner))
		add_wait_outputs(planner);
	struct perf_event_attr *attr = add_dummy(planner, ROLE_SIDEBAND);
	attr->mmap2 = attr->comm = attr->comm_exec = attr->task = true;
	/*
	 * The kernel leaves a record's flag for build-ids set for the listeners that it serves
	 * next, and stock perf crashes on that. It serves whole CPUs first, and tasks newest first.
	 */
	attr->build_id = planner->support->build_ids && planner->inherit;
	attr->ksymbol = planner->support->ksymbols;
	attr->namespaces = planner->support->namespaces;
	attr->cgroup = planner->support->cgroups;
	attr->context_switch = planner->options->trace_offcpu && !times_waits_in_kernel(planner);
	if (planner->defer_callchains)
		attr_set_flags(attr, attr_flags(attr) | ATTR_FLAG_DEFER_OUTPUT);

	add_dummy(planner, ROLE_WAKEUP);
}

static struct error *add_request(struct planner *planner, const struct event_request *request)
{
	unsigned first = planner->groups->len;
	TRY(add_events(planner, request->events, request->speed));
	for (unsigned i = first; request->filter && i < planner->groups->len; i++) {
		const GPtrArray *group = planner->groups->pdata[i];
		for (unsigned j = 0; j < group->len; j++)
			TRY(event_filter_set(group->pdata[j], request->filter));
	}
	return NULL;
}

static struct error *add_ordered_events(struct planner *planner)
{
	const GPtrArray *texts = planner->options->ordered_events;
	unsigned first = planner->groups->len;
	for (unsigned i = 0; texts && i < texts->len; i++)
		TRY(add_events(planner, texts->pdata[i], (struct speed){ 0 }));
	for (unsigned i = first; i < planner->groups->len; i++) {
		const struct event_spec *leader =
			((GPtrArray *)planner->groups->pdata[i])->pdata[0];
		if (leader->probe)
			leader->probe->name->ordered = true;
	}
	return NULL;
}

static struct error *add_requests(struct planner *planner)
{
	const GArray *requests = planner->options->requests;
	for (unsigned i = 0; i < requests->len; i++)
		TRY(add_request(planner, &g_array_index(requests, struct event_request, i)));
	if (requests->len == 0)
		TRY(add_events(planner, DEFAULT_EVENT, (struct speed){ 0 }));
	return add_ordered_events(planner);
}

static struct error *add_offcpu(struct planner *planner)
{
	if (!planner->options->trace_offcpu)
		return NULL;
	if (!times_waits_in_kernel(planner))
		return add_offcpu_switch(planner);
	/* The same options give the same samples of this event on every host. */
	GPtrArray *group = NULL;
	struct event_spec *switches = find_event(planner, SWITCH_EVENT, &group);
	if (switches)
		switches->speed = (struct speed){ .value = 1 };
	return NULL;
}

struct error *plan_list_events(const struct plan_options *options,
			       const struct kernel_support *support, GPtrArray **groups)
{
	g_autoptr(GPtrArray) made =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
	struct planner planner = { .options = options, .support = support, .groups = made };
	TRY(add_requests(&planner));
	GPtrArray *group = NULL;
	struct event_spec *switches = find_event(&planner, SWITCH_EVENT, &group);
	if (switches && options->trace_offcpu)
		switches->speed = (struct speed){ .value = 1 };
	for (unsigned i = 0; i < made->len; i++) {
		group = made->pdata[i];
		for (unsigned j = 0; j < group->len; j++) {
			struct event_spec *spec = group->pdata[j];
			restrict_to_user_space(&planner, spec);
			spec->speed = choose_speed(&planner, spec);
			if (spec->speed.by_frequency)
				spec->speed.value = MIN(spec->speed.value, support->max_frequency);
		}
	}
	*groups = g_steal_pointer(&made);
	return NULL;
}

struct error *plan_make(const struct plan_options *options, const struct kernel_support *support,
			bool inherit, GPtrArray **groups)
{
	g_autoptr(GPtrArray) made =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
	struct planner planner = {
		.options = options,
		.support = support,
		.inherit = inherit,
		.defer_callchains = options->defer_callchains && support->deferred_callchains &&
				    !options->stack_copy,
		.groups = made,
	};
	if (options->stack_copy && !architecture_native())
		return error_new(ERROR_USAGE, "--call-graph dwarf needs x86-64 or arm64: use fp");
	TRY(add_requests(&planner));
	TRY(add_offcpu(&planner));
	if (options->defer_callchains && options->stack_copy)
		log_warning("--defer-callchains has no effect with --call-graph %s",
			    options->automatic_stacks ? "auto" : "dwarf");
	else if (options->defer_callchains && !planner.defer_callchains)
		log_warning("this kernel cannot defer callchains (Linux 6.19 can): recording them "
			    "as usual");
	for (unsigned i = 0; i < made->len; i++)
		finish_group(&planner, made->pdata[i]);
	TRY(check_names(&planner));
	probe_specs_describe(made);
	for (unsigned i = 0; i < made->len; i++)
		TRY(event_open_negotiate(made->pdata[i]));
	add_own_events(&planner);
	*groups = g_steal_pointer(&made);
	return NULL;
}

bool attr_measures_cpu_time(const struct perf_event_attr *attr)
{
	uint32_t event = (uint32_t)attr->config; /* the upper half may name a PMU */
	return attr_is_clock(attr) ||
	       (attr->type == PERF_TYPE_HARDWARE &&
		(event == PERF_COUNT_HW_CPU_CYCLES || event == PERF_COUNT_HW_REF_CPU_CYCLES));
}

/* A group read is left alone: its counts would take in the other tasks of the CPU. */
static bool samples_only_cpu_time(const GPtrArray *group)
{
	for (unsigned i = 0; i < group->len; i++) {
		const struct event_spec *spec = group->pdata[i];
		if (!attr_measures_cpu_time(&spec->attr) ||
		    spec->attr.sample_type & PERF_SAMPLE_READ)
			return false;
	}
	return true;
}

void plan_move_clocks_to_cpus(GPtrArray *groups)
{
	for (unsigned i = 0; i < groups->len; i++) {
		const GPtrArray *group = groups->pdata[i];
		bool moves = samples_only_cpu_time(group);
		for (unsigned j = 0; moves && j < group->len; j++)
			((struct event_spec *)group->pdata[j])->attr.inherit = false;
	}
}

bool plan_has_unbounded_rate(const GPtrArray *groups)
{
	for (unsigned i = 0; i < groups->len; i++) {
		const GPtrArray *group = groups->pdata[i];
		for (unsigned j = 0; j < group->len; j++) {
			const struct event_spec *spec = group->pdata[j];
			if (spec->role <= ROLE_WAITS && !spec->attr.freq &&
			    spec->attr.sample_period == 1)
				return true;
		}
	}
	return false;
}

bool plan_has_kernel_waits(const GPtrArray *groups)
{
	for (unsigned i = 0; i < groups->len; i++) {
		const GPtrArray *group = groups->pdata[i];
		if (((const struct event_spec *)group->pdata[0])->role == ROLE_WAITS)
			return true;
	}
	return false;
}

uint32_t plan_stack_copy(const GPtrArray *groups)
{
	uint32_t size = 0;
	for (unsigned i = 0; i < groups->len; i++) {
		const GPtrArray *group = groups->pdata[i];
		for (unsigned j = 0; j < group->len; j++)
			size = MAX(size,
				   ((struct event_spec *)group->pdata[j])->attr.sample_stack_user);
	}
	return size;
}

void plan_limit_stack_copy(GPtrArray *groups, uint32_t size)
{
	for (unsigned i = 0; i < groups->len; i++) {
		const GPtrArray *group = groups->pdata[i];
		for (unsigned j = 0; j < group->len; j++) {
			struct perf_event_attr *attr =
				&((struct event_spec *)group->pdata[j])->attr;
			attr->sample_stack_user = MIN(attr->sample_stack_user, size);
		}
	}
}

/* sp ties the sample to its walk, and ip is what is left if that was lost. */
void attr_walk_in_kernel(struct perf_event_attr *attr)
{
	const struct architecture *host = architecture_native();
	attr->sample_type &= ~(uint64_t)PERF_SAMPLE_STACK_USER;
	attr->sample_stack_user = 0;
	attr->exclude_callchain_user = true;
	attr->sample_regs_user = 0;
	for (uint64_t bits = host->perf_mask; bits; bits &= bits - 1) {
		unsigned number = host->from_perf[__builtin_ctzll(bits)];
		if (number == host->sp || number == host->pc)
			attr->sample_regs_user |= bits & -bits;
	}
}

bool plan_walks_stacks(const GPtrArray *groups)
{
	for (unsigned i = 0; i < groups->len; i++) {
		const GPtrArray *group = groups->pdata[i];
		for (unsigned j = 0; j < group->len; j++) {
			const struct event_spec *spec = group->pdata[j];
			if (attr_walks_stacks(&spec->attr) || spec->rationed_walks)
				return true;
		}
	}
	return false;
}
