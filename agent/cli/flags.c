#include "agent/cli/flags.h"

#include "shared/units.h"

enum {
	RING_SIZE_MAX = 1 << 30,
};

enum flag {
	FLAG_EVENT,
	FLAG_GROUP,
	FLAG_FILTER,
	FLAG_FREQUENCY,
	FLAG_PERIOD,
	FLAG_CALLCHAINS,
	FLAG_CALL_GRAPH,
	FLAG_DEFER_CALLCHAINS,
	FLAG_TRACE_OFFCPU,
	FLAG_UNSAFE_RETURN_PROBES,
	FLAG_BREAKPOINTS,
	FLAG_ALLOW_REMOTE,
	FLAG_CPU_BUDGET,
	FLAG_ALL_CPUS,
	FLAG_PID,
	FLAG_CGROUP,
	FLAG_DURATION,
	FLAG_MMAP_PAGES,
	FLAG_KUBERNETES,
	FLAG_KUBERNETES_NODE,
	FLAG_KUBERNETES_TOKEN_FILE,
	FLAG_KUBERNETES_CA_FILE,
	FLAG_AT,
	FLAG_COLLECTOR,
	FLAG_TOKEN_FILE,
	FLAG_CA_FILE,
	FLAG_HOST,
	FLAG_LABEL,
	FLAG_SPOOL,
	FLAG_SPOOL_MAX,
	FLAG_CHUNK_SECONDS,
	FLAG_CHUNK_BYTES,
	FLAG_CONFIG,
	FLAG_HELP,
	FLAG_VERSION,
};

/* clang-format off */
static const struct scoped_option all_options[] = {
	{ SCOPE_RECORD, { "event", "e", "EVENTS",
	  "events as perf names them: A,B or '{A,B}' or '{A,B}:S' (default: cpu-clock)",
	  FLAG_EVENT } },
	{ SCOPE_RECORD, { "group", NULL, "A,B", "the same as -e '{A,B}'", FLAG_GROUP } },
	{ SCOPE_RECORD, { "filter", NULL, "FILTER",
	  "record only the hits of the last -e's tracepoints or probes whose fields pass, as in "
	  "'count > 4096 && fd != 1'", FLAG_FILTER } },
	{ SCOPE_RECORD, { "frequency", "fF", "HZ",
	  "samples a second, or max, for the events that follow; the first speed is also for those "
	  "before it (default: 99, and period 1 for tracepoints)", FLAG_FREQUENCY } },
	{ SCOPE_RECORD, { "period", "c", "COUNT",
	  "one sample in so many events, for the events that follow", FLAG_PERIOD } },
	{ SCOPE_RECORD, { "freq", NULL, "HZ", "perf's name for --frequency", FLAG_FREQUENCY } },
	{ SCOPE_RECORD, { "count", NULL, "COUNT", "perf's name for --period", FLAG_PERIOD } },
	{ SCOPE_RECORD, { "callchains", "g", NULL, "record stacks (the default)", FLAG_CALLCHAINS } },
	{ SCOPE_RECORD, { "call-graph", NULL, "MODE",
	  "auto: whole stacks, with the functions of Python, Java, Node, Ruby and PHP (the default); "
	  "fp: follow frame pointers; dwarf[,SIZE]: unwind SIZE bytes of stack (16K) in the agent; "
	  "none: no stacks", FLAG_CALL_GRAPH } },
	{ SCOPE_RECORD, { "defer-callchains", NULL, NULL,
	  "follow frame pointers once, on the way out of the kernel (Linux 6.19)",
	  FLAG_DEFER_CALLCHAINS } },
	{ SCOPE_RECORD, { "trace-offcpu", NULL, NULL,
	  "also record where threads wait, as the event offcpu-time", FLAG_TRACE_OFFCPU } },
	{ SCOPE_RECORD, { "unsafe-return-probes", NULL, NULL,
	  "allow uretprobe: and latency: on functions that an exception may leave, "
	  "which then aborts the program", FLAG_UNSAFE_RETURN_PROBES } },
	{ SCOPE_RECORD, { "breakpoints", NULL, "WHERE",
	  "where probes are set, with a command or -p. target: in its processes alone, which misses "
	  "calls of new ones; shared: in all that run the file, which slows them; auto (the default): "
	  "shared if no other runs the file, or once the target starts a process", FLAG_BREAKPOINTS } },
	{ SCOPE_RECORD, { "allow-remote", NULL, "KIND[,KIND]",
	  "what a burst may add, beside other speeds, cpu-clock and off-CPU time: tracepoints, probes, "
	  "hardware, software or all. none takes no bursts", FLAG_ALLOW_REMOTE } },
	{ SCOPE_RECORD, { "cpu-budget", NULL, "PERCENT",
	  "of all CPUs, for what bursts order; past it their speeds are lowered (default: 2)",
	  FLAG_CPU_BUDGET } },
	{ SCOPE_RECORD, { "all-cpus", "a", NULL, "record the whole host", FLAG_ALL_CPUS } },
	{ SCOPE_RECORD, { "pid", "p", "PID[,PID...]",
	  "record these processes, and the threads and children that they start", FLAG_PID } },
	{ SCOPE_RECORD, { "cgroup", NULL, "PATH", "record a cgroup and those below it",
	  FLAG_CGROUP } },
	{ SCOPE_RECORD, { "duration", NULL, "SECONDS", "stop after this time: 30, 0.5, 5m",
	  FLAG_DURATION } },
	{ SCOPE_RECORD, { "mmap-pages", "m", "PAGES",
	  "each CPU's ring, in pages or as a size (default: 1M; 512K with fp; 4M with period 1; "
	  "8M with copied stacks)",
	  FLAG_MMAP_PAGES } },
	{ SCOPE_RECORD, { "kubernetes", NULL, "URL",
	  "the API server that names this node's pods; auto: that of the pod that the agent runs in, "
	  "if any (the default); no: none", FLAG_KUBERNETES } },
	{ SCOPE_RECORD, { "kubernetes-node", NULL, "NAME", "this node's name (default: --host)",
	  FLAG_KUBERNETES_NODE } },
	{ SCOPE_RECORD, { "kubernetes-token-file", NULL, "FILE",
	  "holds the token to show the API server (default: the service account's)",
	  FLAG_KUBERNETES_TOKEN_FILE } },
	{ SCOPE_RECORD, { "kubernetes-ca-file", NULL, "FILE",
	  "certificates to trust for the API server (default: the service account's)",
	  FLAG_KUBERNETES_CA_FILE } },
	{ SCOPE_IMPORT, { "at", NULL, "TIME",
	  "the time of the first sample: RFC 3339, Unix seconds or now-15m", FLAG_AT } },
	{ SCOPE_STREAM, { "collector", NULL, "URL",
	  "where to send; repeat it for others to fail over to. Without it, chunks stay in the spool",
	  FLAG_COLLECTOR } },
	{ SCOPE_STREAM, { "token-file", NULL, "FILE", "holds the token to show the collector",
	  FLAG_TOKEN_FILE } },
	{ SCOPE_STREAM, { "ca-file", NULL, "FILE",
	  "certificates to trust in place of the system's", FLAG_CA_FILE } },
	{ SCOPE_STREAM, { "host", NULL, "NAME", "this host's name (default: its hostname)",
	  FLAG_HOST } },
	{ SCOPE_STREAM, { "label", NULL, "KEY=VALUE", "a label to select by; repeatable",
	  FLAG_LABEL } },
	{ SCOPE_STREAM, { "spool", NULL, "DIR", "where chunks wait for the collector", FLAG_SPOOL } },
	{ SCOPE_STREAM, { "spool-max", NULL, "SIZE",
	  "the spool's bound, past which its oldest chunks are dropped", FLAG_SPOOL_MAX } },
	{ SCOPE_STREAM, { "chunk-seconds", NULL, "SECONDS",
	  "cut a chunk after this time (default: 10)", FLAG_CHUNK_SECONDS } },
	{ SCOPE_STREAM, { "chunk-bytes", NULL, "SIZE",
	  "or at this size before compression (default: 4M)", FLAG_CHUNK_BYTES } },
	{ SCOPE_STREAM, { "config", NULL, "FILE",
	  "an INI file whose keys are these long flags; flags win", FLAG_CONFIG } },
	{ SCOPE_ANY, { "help", "h", NULL, "print this help", FLAG_HELP } },
	{ SCOPE_ANY, { "version", "V", NULL, "print the version", FLAG_VERSION } },
};
/* clang-format on */

struct option_spec *flags_options(unsigned scopes)
{
	return options_in_scopes(all_options, G_N_ELEMENTS(all_options), scopes);
}

static void clear_request(void *request)
{
	g_free(((struct event_request *)request)->events);
	g_free(((struct event_request *)request)->filter);
}

Flags *flags_new(void)
{
	Flags *flags = g_new0(Flags, 1);
	flags->collectors = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(flags->collectors, NULL);
	flags->labels = json_object();
	flags->requests = g_array_new(false, false, sizeof(struct event_request));
	g_array_set_clear_func(flags->requests, clear_request);
	flags->pids = g_array_new(false, false, sizeof(pid_t));
	return flags;
}

void flags_free(Flags *flags)
{
	if (!flags)
		return;
	g_free(flags->config);
	g_ptr_array_unref(flags->collectors);
	g_free(flags->token_file);
	g_free(flags->ca_file);
	g_free(flags->host);
	g_free(flags->spool);
	json_decref(flags->labels);
	g_array_unref(flags->requests);
	g_array_unref(flags->pids);
	g_free(flags->cgroup);
	g_free(flags->kubernetes);
	g_free(flags->kubernetes_node);
	g_free(flags->kubernetes_token_file);
	g_free(flags->kubernetes_ca_file);
	g_free(flags);
}

static struct error *as_usage(struct error *err)
{
	if (err)
		err->code = ERROR_USAGE;
	return err;
}

static struct error *set_text(char **field, const char *value)
{
	if (!*value)
		return error_new(ERROR_USAGE, "the value is empty");
	g_free(*field);
	*field = g_strdup(value);
	return NULL;
}

static struct error *set_choice(enum choice *choice, const char *value)
{
	bool yes;
	TRY(parse_bool(value, &yes));
	*choice = yes ? CHOICE_YES : CHOICE_NO;
	return NULL;
}

static struct error *set_breakpoints(enum breakpoints *breakpoints, const char *value)
{
	if (g_str_equal(value, "auto"))
		*breakpoints = BREAKPOINTS_AUTO;
	else if (g_str_equal(value, "target"))
		*breakpoints = BREAKPOINTS_OF_TARGET;
	else if (g_str_equal(value, "shared"))
		*breakpoints = BREAKPOINTS_SHARED;
	else
		return error_new(ERROR_USAGE, "expected auto, target or shared");
	return NULL;
}

static struct error *set_size(uint64_t *bytes, const char *value)
{
	TRY(parse_size(value, bytes));
	return *bytes ? NULL : error_new(ERROR_USAGE, "the size must be more than 0");
}

static struct error *set_time(uint64_t *field, const char *value)
{
	int64_t ns;
	TRY(parse_duration(value, &ns));
	*field = ns;
	return ns >= NS_PER_MS ? NULL : error_new(ERROR_USAGE, "the time must be at least 1ms");
}

static struct error *add_events(Flags *flags, const char *value, bool as_group)
{
	struct event_request request = {
		.events = as_group && *value != '{' ? g_strdup_printf("{%s}", value)
						    : g_strdup(value),
		.speed = speed_flags_apply(&flags->speeds),
	};
	g_array_append_val(flags->requests, request);
	return NULL;
}

/* A hit must pass all filters of its event, as in perf. */
static struct error *add_filter(Flags *flags, const char *value)
{
	if (flags->requests->len == 0)
		return error_new(ERROR_USAGE, "a filter must follow its event, as in -e "
					      "sched:sched_switch --filter 'prev_state != 0'");

	g_autofree char *added = g_strstrip(g_strdup(value));
	if (!*added)
		return error_new(ERROR_USAGE, "the value is empty");
	if (!g_utf8_validate(added, -1, NULL))
		return error_new(ERROR_USAGE, "the filter is not UTF-8");

	struct event_request *request =
		&g_array_index(flags->requests, struct event_request, flags->requests->len - 1);
	g_autofree char *before = request->filter;
	request->filter = before ? g_strdup_printf("(%s) && (%s)", before, added) : g_strdup(added);
	if (strlen(request->filter) > EVENT_FILTER_MAX)
		return error_new(ERROR_USAGE, "a filter is longer than %d bytes", EVENT_FILTER_MAX);
	return NULL;
}

/* Rounded up to whole words, as perf does. 64K stands for the largest, which is a word less. */
static struct error *set_stack_copy(Flags *flags, const char *value)
{
	uint64_t size;
	TRY(set_size(&size, value));
	if (size > 64 << 10)
		return error_new(ERROR_USAGE, "a sample holds at most 64K of stack, not %s", value);
	flags->stack_copy = MIN((size + 7) / 8 * 8, STACK_COPY_MAX);
	return NULL;
}

static struct error *set_call_graph(Flags *flags, const char *value)
{
	g_autofree char *mode = g_ascii_strdown(value, -1);
	char *size = strchr(mode, ',');
	if (size)
		*size++ = '\0';
	g_strstrip(mode);
	if (g_str_equal(mode, "dwarf"))
		flags->call_graph = CALL_GRAPH_DWARF;
	else if (!size && g_str_equal(mode, "auto"))
		flags->call_graph = CALL_GRAPH_AUTO;
	else if (!size && g_str_equal(mode, "fp"))
		flags->call_graph = CALL_GRAPH_FP;
	else if (!size && (g_str_equal(mode, "none") || g_str_equal(mode, "no")))
		flags->call_graph = CALL_GRAPH_NONE;
	else
		return error_new(ERROR_USAGE,
				 "unknown mode \"%s\": use auto, fp, dwarf, dwarf,SIZE or none",
				 value);
	flags->callchains = flags->call_graph == CALL_GRAPH_NONE ? CHOICE_NO : CHOICE_YES;
	flags->stack_copy = STACK_COPY_DEFAULT;
	return size ? set_stack_copy(flags, g_strstrip(size)) : NULL;
}

/* Spaces also separate pids, as in the output of pidof and pgrep. */
static struct error *add_pids(Flags *flags, const char *value)
{
	unsigned before = flags->pids->len;
	g_auto(GStrv) words = g_strsplit_set(value, ", \t\n", -1);
	for (char **word = words; *word; word++) {
		if (!**word)
			continue;
		uint64_t number;
		TRY(parse_count(*word, 1, INT32_MAX, &number));
		pid_t pid = (pid_t)number;
		g_array_append_val(flags->pids, pid);
	}
	return flags->pids->len > before ? NULL : error_new(ERROR_USAGE, "no pid is given");
}

/* A bare number counts pages. Either is rounded up to a power of two, as perf does. */
static struct error *set_ring_size(Flags *flags, const char *value)
{
	uint64_t page = getpagesize(), size;
	TRY(set_size(&size, value));
	bool in_pages = !value[strspn(value, " 0123456789")];
	uint64_t pages = in_pages ? size : (size - 1) / page + 1;
	if (pages > RING_SIZE_MAX / page)
		return error_new(ERROR_USAGE, "a ring holds at most 1G, not %s", value);
	for (flags->ring_pages = 1; flags->ring_pages < pages;)
		flags->ring_pages *= 2;
	return NULL;
}

static struct error *add_label(Flags *flags, const char *text)
{
	g_auto(GStrv) parts = g_strsplit(text, "=", 2);
	if (g_strv_length(parts) != 2)
		return error_new(ERROR_USAGE, "\"%s\" is no label: write KEY=VALUE", text);
	const char *key = g_strstrip(parts[0]), *value = g_strstrip(parts[1]);
	TRY(as_usage(label_check(key, value)));
	json_object_set_new(flags->labels, key, json_text(value));
	return NULL;
}

static struct error *set_record_flag(Flags *flags, enum flag flag, const char *value)
{
	switch (flag) {
	case FLAG_EVENT:
	case FLAG_GROUP:
		return add_events(flags, value, flag == FLAG_GROUP);
	case FLAG_FILTER:
		return add_filter(flags, value);
	case FLAG_FREQUENCY:
	case FLAG_PERIOD:
		return speed_flags_set(&flags->speeds, value, flag == FLAG_FREQUENCY);
	case FLAG_CALLCHAINS:
		return set_choice(&flags->callchains, value);
	case FLAG_CALL_GRAPH:
		return set_call_graph(flags, value);
	case FLAG_DEFER_CALLCHAINS:
		return set_choice(&flags->defer_callchains, value);
	case FLAG_TRACE_OFFCPU:
		return set_choice(&flags->trace_offcpu, value);
	case FLAG_UNSAFE_RETURN_PROBES:
		return set_choice(&flags->unsafe_return_probes, value);
	case FLAG_BREAKPOINTS:
		return set_breakpoints(&flags->breakpoints, value);
	case FLAG_ALLOW_REMOTE:
		return policy_parse_kinds(value, &flags->policy.allowed);
	case FLAG_CPU_BUDGET:
		return policy_parse_budget(value, &flags->policy.cpu_budget);
	case FLAG_ALL_CPUS:
		return parse_bool(value, &flags->all_cpus);
	case FLAG_PID:
		return add_pids(flags, value);
	case FLAG_CGROUP:
		return set_text(&flags->cgroup, value);
	case FLAG_KUBERNETES:
		return set_text(&flags->kubernetes, value);
	case FLAG_KUBERNETES_NODE:
		return set_text(&flags->kubernetes_node, value);
	case FLAG_KUBERNETES_TOKEN_FILE:
		return set_text(&flags->kubernetes_token_file, value);
	case FLAG_KUBERNETES_CA_FILE:
		return set_text(&flags->kubernetes_ca_file, value);
	case FLAG_DURATION:
		return set_time(&flags->duration_ns, value);
	default:
		return set_ring_size(flags, value);
	}
}

struct error *flags_set(void *context, const struct option_spec *option, const char *value)
{
	Flags *flags = context;
	switch ((enum flag)option->id) {
	case FLAG_AT:
		flags->has_at = true;
		return parse_time(value, g_get_real_time() * 1000, &flags->at_ns);
	case FLAG_COLLECTOR:
		g_ptr_array_insert(flags->collectors, (int)flags->collectors->len - 1,
				   g_strdup(value));
		return NULL;
	case FLAG_TOKEN_FILE:
		return set_text(&flags->token_file, value);
	case FLAG_CA_FILE:
		return set_text(&flags->ca_file, value);
	case FLAG_HOST:
		TRY(as_usage(host_name_check(value)));
		return set_text(&flags->host, value);
	case FLAG_LABEL:
		return add_label(flags, value);
	case FLAG_SPOOL:
		return set_text(&flags->spool, value);
	case FLAG_SPOOL_MAX:
		return set_size(&flags->spool_max, value);
	case FLAG_CHUNK_SECONDS:
		return set_time(&flags->chunk_ns, value);
	case FLAG_CHUNK_BYTES:
		return set_size(&flags->chunk_bytes, value);
	case FLAG_CONFIG:
		return set_text(&flags->config, value);
	case FLAG_HELP:
		flags->help = true;
		return NULL;
	case FLAG_VERSION:
		flags->version = true;
		return NULL;
	default:
		return set_record_flag(flags, option->id, value);
	}
}

static int count_targets(const Flags *flags)
{
	return flags->all_cpus + (flags->pids->len > 0) + (flags->cgroup != NULL);
}

struct error *flags_check(const Flags *flags)
{
	if (count_targets(flags) > 1)
		return error_new(ERROR_USAGE, "give only one target: -a, -p or --cgroup");
	return speed_flags_check(&flags->speeds);
}

bool flags_option_is_of_group(const struct option_spec *option)
{
	return option->id <= FLAG_PERIOD;
}

bool flags_have_target(const Flags *flags)
{
	return count_targets(flags) > 0;
}
