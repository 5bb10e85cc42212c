#include "agent/events/names.h"

#include <perfmon/pfmlib_perf_event.h>

#include "agent/events/generic.h"
#include "agent/events/pmu.h"
#include "agent/events/probe_spec.h"
#include "agent/events/tracepoints.h"
#include "agent/host/kernel_files.h"
#include "shared/options.h"
#include "shared/perf/probe_text.h"

static struct error *find_probe(const char *root, const struct parsed_event *parsed,
				GPtrArray *specs)
{
	return probe_spec_add(parsed, specs);
}

/* The event keeps its name as typed, but in lower case where perf lists it so. */
static struct error *find_generic(const char *root, const struct parsed_event *parsed,
				  GPtrArray *specs)
{
	g_autofree char *name = g_ascii_strdown(parsed->name, -1);
	uint32_t type;
	uint64_t config;
	if (!generic_event_find(name, &type, &config))
		return NULL;
	bool as_typed = type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW;
	event_spec_add(specs, as_typed ? parsed->name : name, type, config);
	return NULL;
}

/* A PMU's named event may be written without the PMU. */
static char *pmu_of_event(const char *root, const char *event)
{
	g_autoptr(GPtrArray) cores = pmu_list_cores(root);
	for (unsigned i = 0; i < cores->len; i++) {
		const struct core_pmu *core = cores->pdata[i];
		if (pmu_has_event(root, core->name, event))
			return g_strdup(core->name);
	}
	g_auto(GStrv) pmus = kernel_directory_names("%s", root);
	for (char **pmu = pmus; *pmu; pmu++)
		if (pmu_has_event(root, *pmu, event))
			return g_strdup(*pmu);
	return NULL;
}

static struct error *find_in_pmus(const char *root, const struct parsed_event *parsed,
				  GPtrArray *specs)
{
	bool names_pmu = parsed->terms && pmu_exists(root, parsed->name);
	g_autofree char *pmu =
		names_pmu ? g_strdup(parsed->name) : pmu_of_event(root, parsed->name);
	if (!pmu)
		return NULL;

	struct event_spec *spec = event_spec_add(specs, parsed->name, 0, 0);
	TRY(pmu_select(root, pmu, spec));
	struct event_term event = { .key = parsed->name };
	return names_pmu ? NULL : pmu_apply_term(root, pmu, &event, &spec->attr);
}

/* In "cpu-clock:x" the fault is the modifier, not the name of a tracepoint. */
static struct error *check_modifier_typo(const char *name)
{
	const char *colon = strchr(name, ':');
	g_autofree char *head = g_ascii_strdown(name, colon ? colon - name : 0);
	uint32_t type;
	uint64_t config;
	if (!colon || !generic_event_find(head, &type, &config))
		return NULL;
	return error_new(ERROR_USAGE, "unknown modifier \"%s\" in %s: use letters of %s", colon,
			 name, EVENT_MODIFIERS);
}

static struct error *find_tracepoints(const char *root, const struct parsed_event *parsed,
				      GPtrArray *specs)
{
	TRY(check_modifier_typo(parsed->name));
	return tracepoints_find(parsed->name, specs);
}

static struct error *find_in_libpfm(const char *root, const struct parsed_event *parsed,
				    GPtrArray *specs)
{
	struct perf_event_attr attr = { .size = sizeof(attr) };
	pfm_perf_encode_arg_t encoding = { .attr = &attr, .size = sizeof(encoding) };
	if (pfm_initialize() != PFM_SUCCESS ||
	    pfm_get_os_event_encoding(parsed->name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT,
				      &encoding) != PFM_SUCCESS ||
	    attr.type == PERF_TYPE_TRACEPOINT)
		return NULL;
	struct event_spec *spec = event_spec_add(specs, parsed->name, attr.type, attr.config);
	spec->attr.config1 = attr.config1;
	spec->attr.config2 = attr.config2;
	return NULL;
}

/*
 * An event source appends a spec (event_spec_add()) for each event that the name stands for, and
 * nothing if it does not know the name. The terms and modifiers are applied afterwards.
 */
typedef struct error *event_source(const char *pmu_root, const struct parsed_event *parsed,
				   GPtrArray *specs);

/*
 * The sources are asked in this order, until one appends a spec or returns an ERROR_USAGE. Another
 * error, such as an unreadable tracefs, is reported only if no later source knows the name.
 */
static event_source *const event_sources[] = {
	find_probe, find_generic, find_in_pmus, find_tracepoints, find_in_libpfm,
};

static void list_pmus(const char *root, bool with_terms, GPtrArray *names)
{
	g_auto(GStrv) pmus = kernel_directory_names("%s", root);
	for (char **pmu = pmus; *pmu; pmu++) {
		if (with_terms)
			g_ptr_array_add(names, g_strdup(*pmu));
		g_auto(GStrv) events = kernel_directory_names("%s/%s/events", root, *pmu);
		for (char **event = events; *event; event++)
			if (!strchr(*event, '.'))
				g_ptr_array_add(names, g_strdup(*event));
	}
}

/* Suggests "sched:sched_switch" for "sched_switch", although their edit distance is large. */
static const char *without_its_system(const char *word, const GPtrArray *names)
{
	for (unsigned i = 0; i < names->len; i++) {
		const char *colon = strchr(names->pdata[i], ':');
		if (colon && strcmp(colon + 1, word) == 0)
			return names->pdata[i];
	}
	return NULL;
}

static struct error *unknown_event(const char *root, const struct parsed_event *parsed)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	generic_event_list(names);
	list_pmus(root, parsed->terms != NULL, names);
	if (strpbrk(parsed->name, ":_"))
		tracepoints_list(names);

	const char *nearest = without_its_system(parsed->name, names);
	g_ptr_array_add(names, NULL);
	if (!nearest)
		nearest = nearest_name(parsed->name, (const char *const *)names->pdata);
	const char *kind = parsed->terms ? "event or PMU" : "event";
	if (nearest)
		return error_new(ERROR_USAGE, "unknown %s \"%s\"; did you mean \"%s\"?", kind,
				 parsed->name, nearest);
	return error_new(ERROR_USAGE,
			 "unknown %s \"%s\"; events have the names that `perf list` shows, such as "
			 "cpu-clock or sched:sched_switch",
			 kind, parsed->name);
}

static struct error *ask_sources(const char *root, const struct parsed_event *parsed,
				 GPtrArray *specs)
{
	g_autoptr(Error) first_err = NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(event_sources); i++) {
		g_autoptr(Error) err = event_sources[i](root, parsed, specs);
		if (specs->len || (err && err->code == ERROR_USAGE))
			return g_steal_pointer(&err);
		first_err = first_err ?: g_steal_pointer(&err);
	}
	return first_err ? error_wrap(g_steal_pointer(&first_err), "%s", parsed->name)
			 : unknown_event(root, parsed);
}

static struct error *apply_speed(const struct event_term *term, struct event_spec *spec)
{
	spec->speed.by_frequency = strcmp(term->key, "freq") == 0;
	TRY(event_term_number(term, &spec->speed.value));
	if (spec->speed.value == 0 || spec->speed.value > INT64_MAX)
		return error_new(ERROR_USAGE, "%s must be at least 1, and below 2^63", term->key);
	return NULL;
}

static struct error *apply_term(const char *root, const struct event_term *term,
				struct event_spec *spec)
{
	if (strcmp(term->key, "period") == 0 || strcmp(term->key, "freq") == 0)
		return apply_speed(term, spec);
	if (strcmp(term->key, "name") == 0 && term->value) {
		g_free(spec->name);
		/* Readers tell by the name that the periods are time. */
		bool is_time = spec->probe && spec->probe->name->kind == PROBE_LATENCY &&
			       !g_str_has_prefix(term->value, LATENCY_PREFIX);
		spec->name = g_strconcat(is_time ? LATENCY_PREFIX : "", term->value, NULL);
		spec->renamed = true;
		return NULL;
	}
	if (strcmp(term->key, "call-graph") == 0 && g_strcmp0(term->value, "no") == 0) {
		spec->no_callchains = true;
		return NULL;
	}
	if (spec->pmu)
		return pmu_apply_term(root, spec->pmu, term, &spec->attr);
	return error_new(ERROR_USAGE,
			 "unknown term \"%s\": use period=N, freq=HZ, name=NAME or call-graph=no",
			 term->key);
}

static struct error *apply_suffix(const char *root, const struct parsed_event *parsed,
				  struct event_spec *spec)
{
	g_autofree char *base = spec->name;
	spec->name = g_strconcat(base, parsed->text + strlen(parsed->name), NULL);
	for (unsigned i = 0; parsed->terms && i < parsed->terms->len; i++) {
		const struct event_term *term = &g_array_index(parsed->terms, struct event_term, i);
		TRY(error_wrap(apply_term(root, term, spec), "in %s", parsed->text));
	}
	return event_spec_modify(spec, parsed->modifiers);
}

/* A named event's encoding, and even its terms' bits, can differ from one PMU to the next. */
static struct error *encode_named(const char *root, const struct core_pmu *core,
				  const struct parsed_event *parsed, GArray *encodings)
{
	g_autoptr(GPtrArray) scratch = event_specs_new();
	struct event_spec *spec = event_spec_add(scratch, parsed->name, core->type, 0);
	TRY(pmu_apply_term(root, core->name, &(struct event_term){ .key = parsed->name },
			   &spec->attr));
	spec->pmu = g_strdup(core->name);
	TRY(apply_suffix(root, parsed, spec));
	struct event_encoding encoding = event_encoding_of(&spec->attr);
	g_array_append_val(encodings, encoding);
	return NULL;
}

static bool is_raw_name(const char *name)
{
	g_autofree char *lower = g_ascii_strdown(name, -1);
	uint32_t type;
	uint64_t config;
	return generic_event_find(lower, &type, &config) && type == PERF_TYPE_RAW;
}

/* An event that names no PMU is for every kind of core, and each kind has its own PMU. */
static struct error *encode_for_cores(const char *root, const struct parsed_event *parsed,
				      struct event_spec *spec)
{
	if (spec->attr.type == PERF_TYPE_SOFTWARE || spec->attr.type == PERF_TYPE_TRACEPOINT)
		return NULL;
	g_autoptr(GPtrArray) cores = pmu_list_cores(root);
	struct event_encoding plain = event_encoding_of(&spec->attr);
	bool generic = plain.type == PERF_TYPE_HARDWARE || plain.type == PERF_TYPE_HW_CACHE;
	bool bare_name = spec->pmu && strcmp(spec->pmu, parsed->name) != 0;
	for (unsigned i = 0; i < cores->len; i++) {
		const struct core_pmu *core = cores->pdata[i];
		struct event_encoding encoding = plain;
		if (generic)
			encoding.config |= (uint64_t)core->type << PERF_PMU_TYPE_SHIFT;
		else if (is_raw_name(parsed->name))
			encoding.type = core->type;

		if (bare_name && pmu_has_event(root, core->name, parsed->name))
			TRY(encode_named(root, core, parsed, spec->encodings));
		else if (generic || encoding.type == core->type)
			g_array_append_val(spec->encodings, encoding);
	}
	/* Before Linux 6.6, arm64 refuses a PMU's type in the config, and goes by the CPU. */
	if (generic && cores->len)
		g_array_append_val(spec->encodings, plain);
	return NULL;
}

struct error *event_names_resolve(const char *pmu_root, const struct parsed_event *parsed,
				  GPtrArray *specs)
{
	g_autoptr(GPtrArray) found = event_specs_new();
	TRY(ask_sources(pmu_root, parsed, found));
	for (unsigned i = 0; i < found->len; i++) {
		TRY(apply_suffix(pmu_root, parsed, found->pdata[i]));
		TRY(encode_for_cores(pmu_root, parsed, found->pdata[i]));
	}
	g_ptr_array_extend_and_steal(specs, g_steal_pointer(&found));
	return NULL;
}
