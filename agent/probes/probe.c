#include "agent/probes/probe.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/stat.h>

#include "agent/bpf/walk_abi.h"
#include "agent/events/filter_steps.h"
#include "agent/probes/locations.h"
#include "agent/walk/programs.h"
#include "shared/units.h"

enum {
	OPEN_CALLS_MIN = 16384,
	OPEN_CALLS_PER_CPU = 256, /* the kernel sets half as many aside for each */
};

static const unsigned char programs[] __attribute__((aligned(8))) = {
#include "agent/bpf/probe.bpf.inc"
};

struct probe {
	struct probe_options options;
	struct probe_spec spec;
	struct bpf_object *object;
	FollowedProbe *followed;
	uint32_t last_key;
	uint64_t missed;
};

struct attached_site {
	uint32_t key;
	Breakpoint *breakpoint;
};

static struct bpf_map *map_named(const Probe *probe, const char *name)
{
	return bpf_object__find_map_by_name(probe->object, name);
}

static int map_fd(const Probe *probe, const char *name)
{
	return bpf_map__fd(map_named(probe, name));
}

static struct bpf_program *program_named(const Probe *probe, const char *name)
{
	return bpf_object__find_program_by_name(probe->object, name);
}

static void set_speed(const struct event_spec *spec, struct probe_settings *settings)
{
	uint64_t value = spec->attr.sample_period;
	settings->interval = spec->attr.freq ? MAX(NS_PER_SECOND / value, 1) : value;
	if (spec->probe->name->kind == PROBE_LATENCY)
		settings->speed = PROBE_BY_LENGTH;
	else
		settings->speed = spec->attr.freq ? PROBE_EVERY_NS : PROBE_EVERY_NTH;
}

static struct error *fill_settings(const struct event_spec *spec, const Target *target,
				   struct probe_settings *settings)
{
	struct stat namespace;
	if (stat("/proc/self/ns/pid", &namespace) != 0)
		return error_errno(errno, "reading /proc/self/ns/pid");
	const struct probe_spec *probe = spec->probe;
	uint64_t stack_fields =
		spec->attr.sample_type & (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER);
	*settings = (struct probe_settings){
		.namespace_device = namespace.st_dev,
		.namespace_inode = namespace.st_ino,
		.agent_pid = getpid(),
		.hit_filter = target->kind == TARGET_CGROUP ? HITS_OF_CGROUP
			      : target->kind == TARGET_HOST ? HITS_OF_ALL
							    : HITS_OF_MARKED,
		.format_id = spec->attr.config,
		.payload_size = probe->payload_size,
		.hooks_return = probe_kind_hooks_return(probe->name->kind),
		.walks_stacks = attr_walks_stacks(&spec->attr),
		.lists_callers =
			probe->name->kind == PROBE_UPROBE && stack_fields == PERF_SAMPLE_CALLCHAIN,
		.field_count = probe->field_count,
	};
	set_speed(spec, settings);
	for (unsigned i = 0; i < probe->field_count; i++)
		settings->fields[i] = probe->fields[i].layout;
	return spec->filter ? filter_compile_for_probe(probe, spec->filter, &settings->filter)
			    : NULL;
}

/* These three are false with errno set. */
static bool shape_maps(const Probe *probe, const struct probe_settings *settings)
{
	const TaskFilter *filter = probe->options.target->filter;
	unsigned cpus = MAX(libbpf_num_possible_cpus(), 1);
	unsigned calls =
		settings->hooks_return ? MAX(OPEN_CALLS_MIN, cpus * OPEN_CALLS_PER_CPU) : 1;
	return !(bpf_map__set_initial_value(map_named(probe, ".rodata.probe"), settings,
					    sizeof(*settings)) ||
		 bpf_map__set_max_entries(map_named(probe, "outputs"), cpus) ||
		 bpf_map__set_max_entries(map_named(probe, "sites"),
					  PROBE_FILES_MAX * PROBE_FILE_SITES_MAX) ||
		 bpf_map__set_max_entries(map_named(probe, "calls"), calls) ||
		 bpf_map__set_value_size(map_named(probe, "calls"),
					 sizeof(struct probe_call) + settings->payload_size) ||
		 bpf_map__reuse_fd(map_named(probe, "return_notes"),
				   probe->options.return_notes_fd) ||
		 (filter &&
		  bpf_map__reuse_fd(map_named(probe, "marks"), task_filter_marks_fd(filter))));
}

static bool set_only_entry(const Probe *probe, const char *map, int fd)
{
	uint32_t first = 0;
	return bpf_map_update_elem(map_fd(probe, map), &first, &fd, BPF_ANY) == 0;
}

static bool load_programs(Probe *probe, const struct probe_settings *settings)
{
	probe->object = bpf_object__open_mem(programs, sizeof(programs), NULL);
	if (!probe->object || !shape_maps(probe, settings))
		return false;
	bpf_program__set_autoload(program_named(probe, "perfleet_return"), settings->hooks_return);
	return bpf_object__load(probe->object) == 0 &&
	       (!settings->walks_stacks ||
		set_only_entry(probe, "walker", probe->options.walker_fd));
}

static void drop_site(void *context, void *attachment)
{
	Probe *probe = context;
	g_autofree struct attached_site *attached = attachment;
	if (attached->breakpoint)
		attacher_remove(probe->options.attacher, attached->breakpoint);
	bpf_map_delete_elem(map_fd(probe, "sites"), &attached->key);
}

static struct error *add_site(void *context, const struct probe_site *site, void **attachment)
{
	Probe *probe = context;
	struct probe_locations locations;
	TRY(probe_locations_find(&probe->spec, site, &locations));
	struct breakpoint_request request = {
		site, ++probe->last_key, bpf_program__fd(program_named(probe, "perfleet_enter")),
		MAX(bpf_program__fd(program_named(probe, "perfleet_return")), -1),
		map_fd(probe, "singles")
	};
	if (bpf_map_update_elem(map_fd(probe, "sites"), &request.key, &locations, BPF_ANY) != 0)
		return error_errno(errno, "adding a site");

	struct attached_site *attached = g_new(struct attached_site, 1);
	*attached = (struct attached_site){ request.key };
	Attacher *attacher = probe->options.attacher;
	struct error *err =
		attacher ? attacher_add(attacher, &request, &attached->breakpoint) : NULL;
	if (err)
		drop_site(probe, attached);
	else
		*attachment = attached;
	return err;
}

struct error *probe_load(const struct event_spec *spec, const struct probe_options *options,
			 Probe **probe)
{
	struct probe_settings settings = { 0 };
	TRY(fill_settings(spec, options->target, &settings));
	g_autoptr(Probe) made = g_new(Probe, 1);
	*made = (Probe){ *options, *spec->probe };
	made->spec.name = probe_name_copy(spec->probe->name);
	if (!load_programs(made, &settings))
		return error_errno(errno,
				   "%s: loading its BPF programs, which need Linux 6.0 with BTF",
				   spec->name);
	if (!probe_follow_cgroup(made))
		return error_errno(errno, "%s needs a cgroup of the unified (v2) hierarchy",
				   spec->name);
	struct probe_site_hooks hooks = { made, add_site, drop_site };
	TRY(probe_follower_add(options->follower, made->spec.name, &hooks, &made->followed));
	*probe = g_steal_pointer(&made);
	return NULL;
}

void probe_free(Probe *probe)
{
	if (!probe)
		return;
	g_clear_pointer(&probe->followed, followed_probe_free);
	bpf_object__close(probe->object);
	probe_name_free(probe->spec.name);
	g_free(probe);
}

int probe_outputs_fd(const Probe *probe)
{
	return map_fd(probe, "outputs");
}

bool probe_follow_cgroup(Probe *probe)
{
	const Target *target = probe->options.target;
	return target->kind != TARGET_CGROUP ||
	       set_only_entry(probe, "target_cgroup", target->cgroup_fd);
}

uint64_t probe_take_missed(Probe *probe)
{
	uint32_t first = 0;
	uint64_t before = probe->missed;
	bpf_map_lookup_elem(map_fd(probe, "missed"), &first, &probe->missed);
	return probe->missed - before;
}

uint64_t probe_count_hits(const Probe *probe)
{
	return per_cpu_counter_sum(map_fd(probe, "hit_count"));
}
