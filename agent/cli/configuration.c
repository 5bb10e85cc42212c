#include "agent/cli/configuration.h"

#include "agent/unwind/architecture.h"
#include "shared/units.h"

#define DEFAULT_CHUNK_NS (10 * NS_PER_SECOND)

enum {
	DEFAULT_CHUNK_BYTES = 4 << 20
};

/*
 * Reads the INI file. General keys stand before any section or in [agent], and labels may stand in
 * [labels]. Every other section is a group: some events, and their one speed.
 */
struct reader {
	Flags *flags;
	struct option_spec *options;
	char *section;
	Flags *group; /* the events and speed of the section that is being read */
};

static bool is_general(const char *section)
{
	return !*section || g_ascii_strcasecmp(section, "agent") == 0 ||
	       g_ascii_strcasecmp(section, "record") == 0;
}

/* In a section the speed is for all events, wherever it stands. */
static struct error *end_section(struct reader *reader)
{
	g_autoptr(Flags) group = reader->group;
	reader->group = flags_new();
	if (group->requests->len == 0 && group->speeds.first.value && !is_general(reader->section))
		return error_new(ERROR_USAGE,
				 "the group [%s] has a speed but no event: add event = NAME to it",
				 reader->section);
	if (group->speeds.first.value && is_general(reader->section))
		reader->flags->speeds.first = group->speeds.first;
	for (unsigned i = 0; i < group->requests->len; i++) {
		struct event_request *request =
			&g_array_index(group->requests, struct event_request, i);
		struct event_request moved = { g_steal_pointer(&request->events),
					       group->speeds.first,
					       g_steal_pointer(&request->filter) };
		g_array_append_val(reader->flags->requests, moved);
	}
	return NULL;
}

static struct error *read_group_key(struct reader *reader, const struct option_spec *option,
				    const char *value)
{
	struct speed before = reader->group->speeds.first;
	reader->group->speeds.first = (struct speed){ 0 };
	TRY(flags_set(reader->group, option, value));
	if (before.value && reader->group->speeds.first.value)
		return error_new(ERROR_USAGE,
				 "a section has one speed: start another for this one");
	if (before.value)
		reader->group->speeds.first = before;
	return NULL;
}

static struct error *read_key(void *context, const char *section, const char *key,
			      const char *value)
{
	struct reader *reader = context;
	if (strcmp(section, reader->section) != 0) {
		TRY(end_section(reader));
		g_free(reader->section);
		reader->section = g_strdup(section);
	}

	bool is_label = g_ascii_strcasecmp(section, "labels") == 0;
	g_autofree char *label = is_label ? g_strconcat(key, "=", value, NULL) : NULL;
	const struct option_spec *option;
	TRY(options_find_key(reader->options, is_label ? "label" : key, &option));
	if (is_label)
		return flags_set(reader->flags, option, label);
	if (flags_option_is_of_group(option))
		return error_wrap(read_group_key(reader, option, value), "%s", key);
	if (strcmp(option->name, "config") == 0)
		return error_new(ERROR_USAGE, "one configuration file cannot name another");
	if (!is_general(section))
		return error_new(
			ERROR_USAGE,
			"%s is a general key, and [%s] is a group of events: put it before "
			"the first section, or in [agent]",
			key, section);
	return error_wrap(flags_set(reader->flags, option, value), "%s", key);
}

static struct error *read_config_file(const char *path, Flags *flags)
{
	struct reader reader = {
		.flags = flags,
		.options = flags_options(SCOPE_STREAM | SCOPE_RECORD),
		.section = g_strdup(""),
		.group = flags_new(),
	};
	struct error *err = config_read(path, read_key, &reader);
	if (!err)
		err = error_wrap(end_section(&reader), "%s", path);
	if (!err)
		err = error_wrap(flags_check(flags), "%s", path);
	flags_free(reader.group);
	g_free(reader.section);
	g_free(reader.options);
	return err;
}

#define EITHER(field) (line->field ? line->field : file->field)

static struct error *combine_stream(const Flags *line, Flags *file, struct stream_settings *stream)
{
	const GPtrArray *collectors =
		line->collectors->pdata[0] ? line->collectors : file->collectors;
	json_object_update(file->labels, line->labels);
	*stream = (struct stream_settings){
		.delivery = {
			.collectors = collectors->pdata[0] ? (const char *const *)collectors->pdata : NULL,
			.host = EITHER(host) ?: g_get_host_name(),
			.spool = EITHER(spool),
			.spool_max = EITHER(spool_max),
			.token_file = EITHER(token_file),
			.ca_file = EITHER(ca_file),
		},
		.labels = file->labels,
		.chunk_bytes = EITHER(chunk_bytes) ?: DEFAULT_CHUNK_BYTES,
		.chunk_ns = EITHER(chunk_ns) ?: DEFAULT_CHUNK_NS,
	};
	if (json_object_size(stream->labels) > LABELS_MAX)
		return error_new(ERROR_USAGE, "%zu labels are more than the limit of %d",
				 json_object_size(stream->labels), LABELS_MAX);
	return error_wrap(host_name_check(stream->delivery.host), "give --host");
}

/* -g alone turns stacks on and does not change how they are unwound, as in perf. */
static enum call_graph call_graph_of(const Flags *line, const Flags *file)
{
	if (EITHER(callchains) == CHOICE_NO)
		return CALL_GRAPH_NONE;
	enum call_graph given = EITHER(call_graph);
	if (given != CALL_GRAPH_UNSET && given != CALL_GRAPH_NONE &&
	    (given != CALL_GRAPH_AUTO || architecture_native()))
		return given;
	/* Only chains of frame pointers can be deferred. */
	return EITHER(defer_callchains) == CHOICE_YES || !architecture_native() ? CALL_GRAPH_FP
										: CALL_GRAPH_AUTO;
}

static uint32_t stack_copy_of(const Flags *line, const Flags *file)
{
	enum call_graph call_graph = call_graph_of(line, file);
	if (call_graph == CALL_GRAPH_DWARF)
		return EITHER(stack_copy);
	return call_graph == CALL_GRAPH_AUTO ? STACK_COPY_DEFAULT : 0;
}

/* Events on the command line replace the file's groups. A speed alone replaces their speeds. */
static struct plan_options combine_plan(const Flags *line, Flags *file)
{
	for (unsigned i = 0; line->speeds.first.value && i < file->requests->len; i++)
		g_array_index(file->requests, struct event_request, i).speed = line->speeds.first;
	return (struct plan_options){
		.requests = line->requests->len ? line->requests : file->requests,
		.default_speed = line->speeds.first.value ? line->speeds.first : file->speeds.first,
		.no_callchains = EITHER(callchains) == CHOICE_NO,
		.stack_copy = stack_copy_of(line, file),
		.automatic_stacks = call_graph_of(line, file) == CALL_GRAPH_AUTO,
		.defer_callchains = EITHER(defer_callchains) == CHOICE_YES,
		.trace_offcpu = EITHER(trace_offcpu) == CHOICE_YES,
	};
}

static struct target_options target_of(const Flags *flags)
{
	struct target_options target = { .pids = flags->pids, .cgroup = flags->cgroup };
	if (flags->all_cpus)
		target.kind = TARGET_HOST;
	else if (flags->cgroup)
		target.kind = TARGET_CGROUP;
	else
		target.kind = flags->pids->len ? TARGET_PIDS : TARGET_COMMAND;
	return target;
}

struct error *configuration_load(const Flags *line, char **command, Configuration **configuration)
{
	g_autoptr(Configuration) made = g_new0(Configuration, 1);
	Flags *file = made->file = flags_new();
	if (line->config)
		TRY(read_config_file(line->config, file));

	const Flags *targets = command || flags_have_target(line) ? line : file;
	made->has_target = command || flags_have_target(targets);
	made->settings = (struct record_settings){
		.plan = combine_plan(line, file),
		.target = target_of(targets),
		.command = command,
		.duration_ns = EITHER(duration_ns),
		.ring_pages = EITHER(ring_pages),
		.unsafe_return_probes = EITHER(unsafe_return_probes) == CHOICE_YES,
		.breakpoints = EITHER(breakpoints) ?: BREAKPOINTS_AUTO,
		.policy = { EITHER(policy.allowed) ?: REMOTE_SPEEDS,
			    EITHER(policy.cpu_budget) ?: CPU_BUDGET_DEFAULT },
	};
	TRY(combine_stream(line, file, &made->settings.stream));
	made->settings.kubernetes = (struct kubernetes_options){
		.server = EITHER(kubernetes),
		.node = EITHER(kubernetes_node),
		.token_file = EITHER(kubernetes_token_file),
		.ca_file = EITHER(kubernetes_ca_file),
		.host = made->settings.stream.delivery.host,
	};
	*configuration = g_steal_pointer(&made);
	return NULL;
}

void configuration_free(Configuration *configuration)
{
	if (!configuration)
		return;
	flags_free(configuration->file);
	g_free(configuration);
}

static bool targets_equal(const struct target_options *a, const struct target_options *b)
{
	struct span a_pids = { (const uint8_t *)a->pids->data, a->pids->len * sizeof(pid_t) };
	struct span b_pids = { (const uint8_t *)b->pids->data, b->pids->len * sizeof(pid_t) };
	return a->kind == b->kind && g_strcmp0(a->cgroup, b->cgroup) == 0 &&
	       span_equal(a_pids, b_pids);
}

static const char *delivery_difference(const struct delivery_options *a,
				       const struct delivery_options *b)
{
	if (a->collectors && b->collectors ? !g_strv_equal(a->collectors, b->collectors)
					   : a->collectors != b->collectors)
		return "collector";
	if (g_strcmp0(a->host, b->host) != 0)
		return "host";
	if (g_strcmp0(a->spool, b->spool) != 0)
		return "spool";
	if (g_strcmp0(a->token_file, b->token_file) != 0)
		return "token-file";
	if (g_strcmp0(a->ca_file, b->ca_file) != 0)
		return "ca-file";
	return a->spool_max != b->spool_max ? "spool-max" : NULL;
}

static bool kubernetes_equal(const struct kubernetes_options *a, const struct kubernetes_options *b)
{
	return g_strcmp0(a->server, b->server) == 0 && g_strcmp0(a->node, b->node) == 0 &&
	       g_strcmp0(a->token_file, b->token_file) == 0 &&
	       g_strcmp0(a->ca_file, b->ca_file) == 0;
}

const char *configuration_fixed_difference(const Configuration *a, const Configuration *b)
{
	if (!targets_equal(&a->settings.target, &b->settings.target))
		return "the target";
	if (a->settings.ring_pages != b->settings.ring_pages)
		return "mmap-pages";
	if (a->settings.breakpoints != b->settings.breakpoints)
		return "breakpoints";
	if (a->settings.duration_ns != b->settings.duration_ns)
		return "duration";
	if (!kubernetes_equal(&a->settings.kubernetes, &b->settings.kubernetes))
		return "a key for Kubernetes";
	return delivery_difference(&a->settings.stream.delivery, &b->settings.stream.delivery);
}
