#include "agent/orders/policy.h"

#include "agent/events/generic.h"
#include "agent/events/pmu.h"
#include "agent/probe_sites/probe_name.h"
#include "shared/perf/idle.h"

#define NAME_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_-.:=*?[]"

/* Each also has a plural. */
static const struct {
	const char *name;
	unsigned kinds;
} kind_names[] = {
	{ "speed", REMOTE_SPEEDS },
	{ "tracepoint", REMOTE_TRACEPOINTS },
	{ "probe", REMOTE_PROBES },
	{ "hardware", REMOTE_HARDWARE },
	{ "software", REMOTE_SOFTWARE },
	{ "counter", REMOTE_HARDWARE | REMOTE_SOFTWARE },
	{ "all", REMOTE_TRACEPOINTS | REMOTE_PROBES | REMOTE_HARDWARE | REMOTE_SOFTWARE },
	{ "none", REMOTE_NONE },
};

static unsigned find_kinds(const char *word)
{
	g_autofree char *lower = g_ascii_strdown(word, -1);
	if (g_str_has_suffix(lower, "s"))
		lower[strlen(lower) - 1] = '\0';
	for (size_t i = 0; i < G_N_ELEMENTS(kind_names); i++)
		if (g_str_equal(lower, kind_names[i].name))
			return kind_names[i].kinds;
	return 0;
}

struct error *policy_parse_kinds(const char *text, unsigned *allowed)
{
	g_auto(GStrv) words = g_strsplit(*text ? text : " ", ",", -1);
	for (char **word = words; *word; word++) {
		unsigned kinds = find_kinds(g_strstrip(*word));
		if (!kinds)
			return error_new(
				ERROR_USAGE,
				"unknown kind \"%s\": use tracepoints, probes, hardware, software, counters, speeds, all or none",
				*word);
		*allowed |= kinds == REMOTE_NONE ? kinds : kinds | REMOTE_SPEEDS;
	}
	if (*allowed & REMOTE_NONE && *allowed != REMOTE_NONE)
		return error_new(ERROR_USAGE, "none cannot stand beside another kind");
	return NULL;
}

struct error *policy_parse_budget(const char *text, double *percent)
{
	char *end;
	double value = g_ascii_strtod(text, &end);
	g_autofree char *rest = g_strstrip(g_strdup(end));
	if (!(value > 0 && value <= 100) || (*rest && !g_str_equal(rest, "%")))
		return error_new(
			ERROR_USAGE,
			"\"%s\" is no percentage above 0 and up to 100, such as 2 or 0.5; --allow-remote none turns bursts off",
			text);
	*percent = value;
	return NULL;
}

static enum remote_kind kind_of_attr(const struct perf_event_attr *attr)
{
	if (attr_is_clock(attr))
		return REMOTE_SPEEDS;
	if (attr->type == PERF_TYPE_TRACEPOINT)
		return REMOTE_TRACEPOINTS;
	return attr->type == PERF_TYPE_SOFTWARE ? REMOTE_SOFTWARE : REMOTE_HARDWARE;
}

enum remote_kind policy_guess_kind(const struct parsed_event *event)
{
	if (event->fields)
		return REMOTE_PROBES;
	g_autofree char *lower = g_ascii_strdown(event->name, -1);
	uint32_t type;
	uint64_t config;
	if (generic_event_find(lower, &type, &config))
		return kind_of_attr(&(struct perf_event_attr){ .type = type, .config = config });
	/* libpfm's names have colons too, and are in upper case or start with PMU::. */
	bool of_libpfm = strstr(lower, "::") || g_ascii_isupper(*event->name);
	return strchr(lower, ':') && !of_libpfm ? REMOTE_TRACEPOINTS : REMOTE_HARDWARE;
}

enum remote_kind policy_kind_of(const struct event_spec *spec)
{
	return spec->probe ? REMOTE_PROBES : kind_of_attr(&spec->attr);
}

struct error *policy_check_kind(unsigned allowed, enum remote_kind kind, const char *name)
{
	if (allowed & kind)
		return NULL;
	const char *needed = kind == REMOTE_TRACEPOINTS ? "tracepoints"
			     : kind == REMOTE_PROBES    ? "probes"
			     : kind == REMOTE_SOFTWARE  ? "software"
							: "hardware";
	return error_new(
		ERROR_DENIED,
		"%s is not among this host's events, and its agent lacks --allow-remote %s", name,
		needed);
}

/* Such a name becomes part of a path in sysfs or tracefs. */
static struct error *check_name(const char *name)
{
	if (name[strspn(name, NAME_CHARACTERS)] || *name == '.' || strstr(name, "..") ||
	    strstr(name, ":."))
		return error_new(ERROR_DENIED, "\"%s\" is not the plain name of an event or a term",
				 name);
	return NULL;
}

static struct error *check_probe_path(const char *text)
{
	g_autoptr(ProbeName) name = NULL;
	TRY(probe_name_parse(text, &name));
	if (strchr(name->path, '/') && (*name->path != '/' || strstr(name->path, "/..")))
		return error_new(
			ERROR_DENIED,
			"%s: an order names a file by its whole path without \"..\", or by its name alone",
			text);
	return NULL;
}

/* Queries tell CPU time and off-CPU time by their names. */
static struct error *check_term(const struct event_term *term)
{
	if (g_str_equal(term->key, "name") && term->value &&
	    (event_name_is_clock(term->value) || g_str_has_prefix(term->value, OFFCPU_EVENT_NAME)))
		return error_new(ERROR_DENIED, "an order cannot give an event the name %s",
				 term->value);
	return check_name(term->key);
}

struct error *policy_check_spelling(const struct parsed_event *event, const char *group_modifiers)
{
	TRY(event->fields ? check_probe_path(event->name) : check_name(event->name));
	for (unsigned i = 0; event->terms && i < event->terms->len; i++)
		TRY(check_term(&g_array_index(event->terms, struct event_term, i)));
	if (strpbrk(event->modifiers, "GDe") || strpbrk(group_modifiers, "GDe"))
		return error_new(
			ERROR_DENIED,
			"%s: an order cannot sample guests (:G), or take the PMU from other events (:D, :e)",
			event->text);
	return NULL;
}

/* The terms of other PMUs hold addresses and paths, or name events that were never checked. */
static bool is_plain_event(const struct event_spec *spec)
{
	if (spec->pmu)
		return pmu_is_core(PMU_ROOT, spec->pmu);
	switch (spec->attr.type) {
	case PERF_TYPE_HARDWARE:
	case PERF_TYPE_HW_CACHE:
	case PERF_TYPE_RAW:
		return true;
	case PERF_TYPE_SOFTWARE:
		return spec->attr.config != PERF_COUNT_SW_DUMMY &&
		       spec->attr.config != PERF_COUNT_SW_BPF_OUTPUT;
	case PERF_TYPE_TRACEPOINT:
		return spec->tracepoint.system && !g_str_equal(spec->tracepoint.system, "ftrace");
	default:
		return false;
	}
}

struct error *policy_check_new_event(const struct event_spec *spec)
{
	if (is_plain_event(spec))
		return NULL;
	return error_new(
		ERROR_DENIED,
		"%s cannot be ordered: only the CPU's own counters, software events, tracepoints and probes can",
		spec->name);
}
