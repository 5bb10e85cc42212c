#include "client/flags.h"

#include "shared/bursts/burst.h"
#include "shared/sample_keys.h"
#include "shared/units.h"

#define DEFAULT_COLLECTOR "http://127.0.0.1:7171"
#define DEFAULT_TIMEOUT_NS (600 * NS_PER_SECOND)
#define DEFAULT_DELAY_NS (2 * NS_PER_SECOND)
#define DELAY_MIN_NS (100 * NS_PER_MS)

enum flag {
	FLAG_PARAMETER, /* of the API, under the flag's name */
	FLAG_SWITCH,    /* the same, with the value 1 */
	FLAG_LAST,
	FLAG_SORT,
	FLAG_NO_SWITCH, /* --no-NAME: the parameter NAME, with the value 0 */
	FLAG_FORMAT,
	FLAG_DELAY,
	FLAG_ITERATIONS,
	FLAG_OUTPUT,
	FLAG_QUIET,
	FLAG_COLLECTOR,
	FLAG_TOKEN_FILE,
	FLAG_CA_FILE,
	FLAG_TIMEOUT,
	FLAG_COLOUR,
	FLAG_HELP,
	FLAG_VERSION,
	FLAG_EVENT,
	FLAG_GROUP,
	FLAG_FREQUENCY,
	FLAG_PERIOD,
	FLAG_TRACE_OFFCPU,
	FLAG_FOR,
	FLAG_STANDING,
	FLAG_NOTE,
	FLAG_DETACH,
};

/* flags_options() fills it in. The shell's completion reads the keys from it. */
static char by_help[512];

/* clang-format off */
static const struct scoped_option all_options[] = {
	{ SCOPE_SELECTION | SCOPE_BURST | SCOPE_BURSTS, { "host", "H", "HOST", "only this host; * stands for any characters; repeatable" } },
	{ SCOPE_SELECTION, { "event", "e", "EVENT", "only this event, as perf names it" } },
	{ SCOPE_START, { "from", NULL, "TIME", "from this time on: RFC 3339, Unix seconds or now-15m" } },
	{ SCOPE_START, { "to", NULL, "TIME", "before this time" } },
	{ SCOPE_SELECTION | SCOPE_BURSTS, { "last", "l", "DURATION", "only the latest 30s, 15m, 2h", FLAG_LAST } },
	{ SCOPE_SELECTION, { "match", "m", "SELECTOR",
	  "a Prometheus selector, such as 'env=\"prod\",comm=~\"nginx.*\"'; repeatable" } },
	{ SCOPE_SELECTION, { "focus", NULL, "REGEX", "only samples in a function, inlined or not, whose name has a match" } },
	{ SCOPE_SELECTION, { "min-period", NULL, "PERIOD", "only waits, calls or periods at least this long, such as 100ms" } },
	{ SCOPE_SELECTION, { "max-period", NULL, "PERIOD", "only those shorter than this" } },
	{ SCOPE_SELECTION, { "no-idle", NULL, NULL, "leave out waits for work, such as those of a pool's idle threads", FLAG_NO_SWITCH } },
	{ SCOPE_BURST | SCOPE_BURSTS, { "match", "m", "SELECTOR", "only hosts with these labels or pods, such as 'env=\"prod\"'; repeatable" } },
	{ SCOPE_BURST, { "event", "e", "EVENTS",
	  "events as the agent takes them: A,B or '{A,B}' (default: each host's usual ones)", FLAG_EVENT } },
	{ SCOPE_BURST, { "group", NULL, "A,B", "the same as -e '{A,B}'", FLAG_GROUP } },
	{ SCOPE_BURST, { "frequency", "fF", "HZ",
	  "samples a second, or max, for the events that follow; the first speed is also for those "
	  "before it (default: 999, if nothing else is ordered)", FLAG_FREQUENCY } },
	{ SCOPE_BURST, { "period", "c", "COUNT", "one sample in so many events, for the events that follow", FLAG_PERIOD } },
	{ SCOPE_BURST, { "freq", NULL, "HZ", "perf's name for --frequency", FLAG_FREQUENCY } },
	{ SCOPE_BURST, { "count", NULL, "COUNT", "perf's name for --period", FLAG_PERIOD } },
	{ SCOPE_BURST, { "trace-offcpu", NULL, NULL, "also record where threads wait", FLAG_TRACE_OFFCPU } },
	{ SCOPE_BURST, { "for", NULL, "DURATION", "how long the burst lasts (default: 30s)", FLAG_FOR } },
	{ SCOPE_BURST, { "standing", NULL, NULL,
	  "make a rule without an end, for the hosts that match now or later", FLAG_STANDING } },
	{ SCOPE_BURST, { "note", NULL, "TEXT", "why, for those who see the burst", FLAG_NOTE } },
	{ SCOPE_BURST, { "detach", NULL, NULL, "print the burst's id, and do not wait for it", FLAG_DETACH } },
	{ SCOPE_BURSTS, { "limit", "n", "ROWS", "only so many of the latest bursts; 0 is all (default: 100)" } },
	{ SCOPE_DIFF, { "base-host", NULL, "HOST", "the base's hosts; repeatable" } },
	{ SCOPE_DIFF, { "base-event", NULL, "EVENT", "the base's event (default: the selection's)" } },
	{ SCOPE_DIFF, { "base-from", NULL, "TIME", "the base's start" } },
	{ SCOPE_DIFF, { "base-to", NULL, "TIME", "the base's end" } },
	{ SCOPE_DIFF, { "base-match", NULL, "SELECTOR", "the base's selector; repeatable" } },
	{ SCOPE_ROWS, { "by", NULL, "KEYS", by_help } },
	{ SCOPE_ROWS, { "sort", "s", "KEYS", "perf's name for --by", FLAG_SORT } },
	{ SCOPE_ROWS, { "limit", "n", "ROWS", "at most this many rows; 0 is all" } },
	{ SCOPE_ROWS, { "leaf", NULL, NULL, "count a wait for its leaf, and not for the program's own function", FLAG_SWITCH } },
	{ SCOPE_WEIGHT, { "weight", NULL, "field_NAME", "sum this field of a tracepoint or probe in place of periods" } },
	{ SCOPE_HISTOGRAM, { "by", NULL, "KEYS", "a histogram for each value of these keys, such as wait or comm" } },
	{ SCOPE_HISTOGRAM, { "limit", "n", "ROWS", "at most this many histograms; 0 is all" } },
	{ SCOPE_THREADS, { "limit", "n", "THREADS", "at most this many threads (default: 20)" } },
	{ SCOPE_THREADS, { "longest", NULL, "COUNT", "list this many waits of each thread (default: up to 3)" } },
	{ SCOPE_THREADS, { "stacks", "g", NULL, "print the stacks of those waits, and of their wakers", FLAG_SWITCH } },
	{ SCOPE_INLINE, { "inline", NULL, NULL, "count inlined functions as frames", FLAG_SWITCH } },
	{ SCOPE_INLINE, { "no-interpreter", NULL, NULL, "hide an interpreter's own frames among Python's, Java's and the like", FLAG_NO_SWITCH } },
	{ SCOPE_STATS | SCOPE_THREADS, { "format", NULL, "text|json", "what to print (default: text)", FLAG_FORMAT } },
	{ SCOPE_FORMAT, { "format", NULL, "text|json|csv", "what to print (default: text)", FLAG_FORMAT } },
	{ SCOPE_HOSTS, { "format", NULL, "text|json|names", "what to print (default: text)", FLAG_FORMAT } },
	{ SCOPE_STREAMS, { "limit", "n", "ROWS", "only so many of the newest streams (default: all)" } },
	{ SCOPE_STREAMS | SCOPE_BURSTS, { "format", NULL, "text|json|ids", "what to print (default: text)", FLAG_FORMAT } },
	{ SCOPE_TOP, { "delay", "d", "DURATION", "the time between two reports (default: 2s)", FLAG_DELAY } },
	{ SCOPE_TOP, { "iterations", NULL, "COUNT", "stop after this many reports", FLAG_ITERATIONS } },
	{ SCOPE_DOWNLOAD, { "output", "o", "FILE", "where to write; - is standard output", FLAG_OUTPUT } },
	{ SCOPE_DOWNLOAD, { "tag", NULL, "host", "in perf.data, commands read COMM@HOST" } },
	{ SCOPE_DOWNLOAD, { "weight", NULL, "scaled|samples|period|field_NAME",
	  "what counts: a field's values, or for folded stacks also samples (default: periods, there scaled so that equal ones count 1)" } },
	{ SCOPE_DOWNLOAD, { "by", NULL, "KEYS", "the labels of pprof's samples (default: comm)" } },
	{ SCOPE_DOWNLOAD, { "no-dwarf", NULL, NULL, "leave source lines out of symbols.tar", FLAG_NO_SWITCH } },
	{ SCOPE_DOWNLOAD, { "no-stacks", NULL, NULL, "leave stacks out of perf.data, as perf2bolt needs", FLAG_NO_SWITCH } },
	{ SCOPE_DOWNLOAD, { "cgroups", NULL, NULL, "put each sample's cgroup in perf.data, which AutoFDO then refuses", FLAG_SWITCH } },
	{ SCOPE_DOWNLOAD, { "quiet", "q", NULL, "print only warnings and errors", FLAG_QUIET } },
	{ SCOPE_ANY, { "collector", NULL, "URL",
	  "whom to ask (default: $PERFLEET_COLLECTOR, or " DEFAULT_COLLECTOR ")", FLAG_COLLECTOR } },
	{ SCOPE_ANY, { "token-file", NULL, "FILE",
	  "holds the token to show the collector (default: $PERFLEET_TOKEN_FILE)", FLAG_TOKEN_FILE } },
	{ SCOPE_ANY, { "ca-file", NULL, "FILE",
	  "certificates to trust in place of the system's (default: $PERFLEET_CA_FILE)", FLAG_CA_FILE } },
	{ SCOPE_ANY, { "timeout", NULL, "DURATION",
	  "give up when the collector is silent this long; 0 is never (default: 10m)", FLAG_TIMEOUT } },
	{ SCOPE_ANY, { "color", NULL, "auto|always|never",
	  "auto colours only a terminal, and heeds $NO_COLOR", FLAG_COLOUR } },
	{ SCOPE_ANY, { "help", "h", NULL, "print this help", FLAG_HELP } },
	{ SCOPE_ANY, { "version", "V", NULL, "print the version", FLAG_VERSION } },
};
/* clang-format on */

struct option_spec *flags_options(unsigned scopes)
{
	struct sample_key_list keys = { 0 };

	sample_key_list_add_scopes(&keys, KEY_OF_ANY);

	g_autofree char *names = sample_key_list_join(&keys, ", ");
	g_snprintf(
		by_help, sizeof(by_help),
		"what makes a row: field_NAME, pod_label_NAME, labels, and %s (default: comm,dso,symbol)",
		names);
	return options_in_scopes(all_options, G_N_ELEMENTS(all_options), scopes);
}

static const char *variable(const char *name)
{
	const char *value = g_getenv(name);

	return value && *value ? value : NULL;
}

static void parameter_clear(void *data)
{
	struct parameter *parameter = data;

	g_free(parameter->name);
	g_free(parameter->value);
}

static void event_flag_clear(void *flag)
{
	g_free(((struct event_flag *)flag)->events);
}

struct flags flags_new(void)
{
	struct flags flags = {
		.collector = variable("PERFLEET_COLLECTOR") ?: DEFAULT_COLLECTOR,
		.token_file = variable("PERFLEET_TOKEN_FILE"),
		.ca_file = variable("PERFLEET_CA_FILE"),
		.parameters = g_array_new(false, false, sizeof(struct parameter)),
		.operands = g_ptr_array_new(),
		.timeout_ns = DEFAULT_TIMEOUT_NS,
		.delay_ns = DEFAULT_DELAY_NS,
		.burst.events = g_array_new(false, false, sizeof(struct event_flag)),
	};

	g_array_set_clear_func(flags.parameters, parameter_clear);
	g_array_set_clear_func(flags.burst.events, event_flag_clear);
	return flags;
}

void flags_clear(struct flags *flags)
{
	g_array_unref(flags->parameters);
	g_ptr_array_unref(flags->operands);
	g_array_unref(flags->burst.events);
}

static const struct parameter *parameter_at(const struct flags *flags, unsigned index)
{
	return &g_array_index(flags->parameters, struct parameter, index);
}

const char *flags_parameter(const struct flags *flags, const char *name)
{
	for (unsigned i = 0; i < flags->parameters->len; i++) {
		if (g_str_equal(parameter_at(flags, i)->name, name))
			return parameter_at(flags, i)->value;
	}
	return NULL;
}

void uri_add_parameter(GString *uri, const char *name, const char *value)
{
	g_string_append_printf(uri, "%c%s=", strchr(uri->str, '?') ? '&' : '?', name);
	g_string_append_uri_escaped(uri, value, NULL, false);
}

GString *flags_make_uri(const struct flags *flags, const char *route, const char *const *left_out)
{
	GString *uri = g_string_new(route);

	for (unsigned i = 0; i < flags->parameters->len; i++) {
		const struct parameter *parameter = parameter_at(flags, i);

		if (!left_out || !g_strv_contains(left_out, parameter->name))
			uri_add_parameter(uri, parameter->name, parameter->value);
	}
	return uri;
}

static struct error *add_parameter(struct flags *flags, const char *name, const char *value)
{
	struct parameter parameter = { g_strdelimit(g_strdup(name), "-", '_'), g_strdup(value) };

	g_array_append_val(flags->parameters, parameter);
	return NULL;
}

/* The collector subtracts it, so this machine's clock does not matter. */
static struct error *add_last(struct flags *flags, const char *value)
{
	int64_t ns = 0;

	TRY(parse_duration(value, &ns));

	g_autofree char *duration = g_strstrip(g_strdup(value));
	g_autofree char *from = g_strconcat("now-", duration, NULL);
	return add_parameter(flags, "from", from);
}

/* value must be one of those that the option's value_name lists. *index is its place in all. */
static struct error *read_choice(const struct option_spec *option, const char *value,
				 const char *const *all, unsigned *index)
{
	g_auto(GStrv) allowed = g_strsplit(option->value_name, "|", -1);
	g_autofree char *given = g_strstrip(g_ascii_strdown(value, -1));

	if (!g_strv_contains((const char *const *)allowed, given))
		return error_new(ERROR_USAGE, "'%s' is none of %s", value, option->value_name);
	for (*index = 0; all[*index] && !g_str_equal(all[*index], given);)
		++*index;
	return NULL;
}

static struct error *set_delay(struct flags *flags, const char *value)
{
	TRY(parse_duration(value, &flags->delay_ns));
	return flags->delay_ns < DELAY_MIN_NS ? error_new(ERROR_USAGE, "the least is 100ms") : NULL;
}

static void add_events(struct burst_flags *burst, const char *value, bool as_group)
{
	struct event_flag flag = {
		as_group && *value != '{' ? g_strdup_printf("{%s}", value) : g_strdup(value),
		speed_flags_apply(&burst->speeds),
	};

	g_array_append_val(burst->events, flag);
}

static struct error *set_duration(struct burst_flags *burst, const char *value)
{
	TRY(parse_duration(value, &burst->duration_ns));
	if (burst->duration_ns < BURST_DURATION_MIN_NS ||
	    burst->duration_ns > BURST_DURATION_MAX_NS)
		return error_new(
			ERROR_USAGE,
			"a burst lasts from 100ms to 24h; --standing makes a rule without an end");
	return NULL;
}

static struct error *set_burst_flag(struct burst_flags *burst, enum flag flag, const char *value)
{
	switch (flag) {
	case FLAG_FREQUENCY:
	case FLAG_PERIOD:
		return speed_flags_set(&burst->speeds, value, flag == FLAG_FREQUENCY);
	case FLAG_FOR:
		return set_duration(burst, value);
	case FLAG_TRACE_OFFCPU:
		return parse_bool(value, &burst->trace_offcpu);
	case FLAG_STANDING:
		return parse_bool(value, &burst->standing);
	case FLAG_DETACH:
		return parse_bool(value, &burst->detach);
	case FLAG_NOTE:
		burst->note = value;
		return NULL;
	default:
		add_events(burst, value, flag == FLAG_GROUP);
		return NULL;
	}
}

struct error *flags_set(void *context, const struct option_spec *option, const char *value)
{
	static const char *const formats[] = { "text", "json", "csv", "names", "ids", NULL };
	static const char *const colours[] = { "auto", "always", "never", NULL };
	struct flags *flags = context;

	/* The API ignores an empty value, so an unset shell variable would select everything. */
	if (!*value)
		return error_new(ERROR_USAGE, "the value is empty");
	switch ((enum flag)option->id) {
	case FLAG_PARAMETER:
		return add_parameter(flags, option->name, value);
	case FLAG_SWITCH:
		return add_parameter(flags, option->name, "1");
	case FLAG_LAST:
		return add_last(flags, value);
	case FLAG_SORT:
		return add_parameter(flags, "by", value);
	case FLAG_NO_SWITCH:
		return add_parameter(flags, option->name + strlen("no-"), "0");
	case FLAG_FORMAT:
		return read_choice(option, value, formats, &flags->format);
	case FLAG_COLOUR:
		return read_choice(option, value, colours, &flags->colour);
	case FLAG_DELAY:
		return set_delay(flags, value);
	case FLAG_ITERATIONS:
		return parse_count(value, 1, UINT64_MAX, &flags->iterations);
	case FLAG_TIMEOUT:
		return parse_duration(value, &flags->timeout_ns);
	case FLAG_OUTPUT:
		flags->output = value;
		break;
	case FLAG_COLLECTOR:
		flags->collector = value;
		break;
	case FLAG_TOKEN_FILE:
		flags->token_file = value;
		break;
	case FLAG_CA_FILE:
		flags->ca_file = value;
		break;
	case FLAG_QUIET:
		flags->quiet = true;
		break;
	case FLAG_HELP:
		flags->help = true;
		break;
	case FLAG_VERSION:
		flags->version = true;
		break;
	default:
		return set_burst_flag(&flags->burst, option->id, value);
	}
	return NULL;
}
