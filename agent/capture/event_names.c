#include "agent/capture/event_names.h"

#include <perfmon/pfmlib_perf_event.h>

#include "agent/capture/generic_events.h"
#include "agent/capture/kernel_files.h"
#include "agent/capture/pmu.h"
#include "agent/capture/tracepoints.h"
#include "shared/options.h"

/* The name as typed, but in the letter case that perf lists where that is all lower case. */
static void find_generic(const struct written_event *written, GPtrArray *specs)
{
	g_autofree char *name = g_ascii_strdown(written->name, -1);
	uint32_t type;
	uint64_t config;
	if (!generic_event_find(name, &type, &config))
		return;
	bool as_typed = type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW;
	event_spec_add(specs, as_typed ? written->name : name, type, config);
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

static struct error *find_in_pmus(const char *root, const struct written_event *written,
				  GPtrArray *specs, char **pmu)
{
	bool names_pmu = written->terms && pmu_exists(root, written->name);
	*pmu = names_pmu ? g_strdup(written->name) : pmu_of_event(root, written->name);
	if (!*pmu)
		return NULL;

	struct event_spec *spec = event_spec_add(specs, written->name, 0, 0);
	TRY(pmu_select(root, *pmu, spec));
	struct event_term event = { .key = written->name };
	return names_pmu ? NULL : pmu_apply_term(root, *pmu, &event, &spec->attr);
}

static void find_in_libpfm(const struct written_event *written, GPtrArray *specs)
{
	struct perf_event_attr attr = { .size = sizeof(attr) };
	pfm_perf_encode_arg_t encoding = { .attr = &attr, .size = sizeof(encoding) };
	if (pfm_initialize() != PFM_SUCCESS ||
	    pfm_get_os_event_encoding(written->name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT,
				      &encoding) != PFM_SUCCESS ||
	    attr.type == PERF_TYPE_TRACEPOINT)
		return;
	struct event_spec *spec = event_spec_add(specs, written->name, attr.type, attr.config);
	spec->attr.config1 = attr.config1;
	spec->attr.config2 = attr.config2;
}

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

/* "sched_switch" is far from "sched:sched_switch" by letters, but surely means it. */
static const char *without_its_system(const char *word, const GPtrArray *names)
{
	for (unsigned i = 0; i < names->len; i++) {
		const char *colon = strchr(names->pdata[i], ':');
		if (colon && strcmp(colon + 1, word) == 0)
			return names->pdata[i];
	}
	return NULL;
}

static struct error *unknown_event(const char *root, const struct written_event *written)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_null_terminated(0, g_free, true);
	generic_events_list(names);
	list_pmus(root, written->terms != NULL, names);
	if (strpbrk(written->name, ":_"))
		tracepoints_list(names);

	const char *nearest = without_its_system(written->name, names);
	if (!nearest)
		nearest = nearest_name(written->name, (const char *const *)names->pdata);
	const char *kind = written->terms ? "event or PMU" : "event";
	if (nearest)
		return error_new(ERROR_USAGE, "unknown %s \"%s\"; did you mean \"%s\"?", kind,
				 written->name, nearest);
	return error_new(ERROR_USAGE,
			 "unknown %s \"%s\"; events have the names that `perf list` shows, such as "
			 "cpu-clock or sched:sched_switch",
			 kind, written->name);
}

/* In "cpu-clock:x" the fault is the modifier, not the name of a tracepoint. */
static struct error *check_modifier_slip(const char *name)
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

static struct error *find(const char *root, const struct written_event *written, GPtrArray *specs,
			  char **pmu)
{
	find_generic(written, specs);
	if (specs->len == 0)
		TRY(find_in_pmus(root, written, specs, pmu));
	if (specs->len)
		return NULL;

	TRY(check_modifier_slip(written->name));
	g_autoptr(Error) tracepoint_err = tracepoints_find(written->name, specs);
	if (specs->len)
		return g_steal_pointer(&tracepoint_err);
	find_in_libpfm(written, specs);
	if (specs->len)
		return NULL;
	return tracepoint_err ? error_wrap(g_steal_pointer(&tracepoint_err), "%s", written->name)
			      : unknown_event(root, written);
}

static struct error *apply_speed(const struct event_term *term, struct event_spec *spec)
{
	spec->speed.by_frequency = strcmp(term->key, "freq") == 0;
	TRY(event_term_number(term, &spec->speed.value));
	if (spec->speed.value == 0 || spec->speed.value > INT64_MAX)
		return error_new(ERROR_USAGE, "%s must be at least 1, and below 2^63", term->key);
	return NULL;
}

static struct error *apply_term(const char *root, const char *pmu, const struct event_term *term,
				struct event_spec *spec)
{
	if (strcmp(term->key, "period") == 0 || strcmp(term->key, "freq") == 0)
		return apply_speed(term, spec);
	if (strcmp(term->key, "name") == 0 && term->value) {
		g_free(spec->name);
		spec->name = g_strdup(term->value);
		spec->renamed = true;
		return NULL;
	}
	if (strcmp(term->key, "call-graph") == 0 && g_strcmp0(term->value, "no") == 0) {
		spec->no_callchains = true;
		return NULL;
	}
	if (pmu)
		return pmu_apply_term(root, pmu, term, &spec->attr);
	return error_new(ERROR_USAGE,
			 "unknown term \"%s\": use period=N, freq=HZ, name=NAME or call-graph=no",
			 term->key);
}

static struct error *apply_suffix(const char *root, const char *pmu,
				  const struct written_event *written, struct event_spec *spec)
{
	g_autofree char *base = spec->name;
	spec->name = g_strconcat(base, written->text + strlen(written->name), NULL);
	for (unsigned i = 0; written->terms && i < written->terms->len; i++) {
		const struct event_term *term =
			&g_array_index(written->terms, struct event_term, i);
		TRY(error_wrap(apply_term(root, pmu, term, spec), "in %s", written->text));
	}
	return event_spec_modify(spec, written->modifiers);
}

/* A named event's encoding, and even its terms' bits, can differ from one PMU to the next. */
static struct error *encode_named(const char *root, const struct core_pmu *core,
				  const struct written_event *written, GArray *encodings)
{
	g_autoptr(GPtrArray) scratch = event_specs_new();
	struct event_spec *spec = event_spec_add(scratch, written->name, core->type, 0);
	TRY(pmu_apply_term(root, core->name, &(struct event_term){ .key = written->name },
			   &spec->attr));
	TRY(apply_suffix(root, core->name, written, spec));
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
static struct error *encode_for_cores(const char *root, const char *pmu,
				      const struct written_event *written, struct event_spec *spec)
{
	if (spec->attr.type == PERF_TYPE_SOFTWARE || spec->attr.type == PERF_TYPE_TRACEPOINT)
		return NULL;
	g_autoptr(GPtrArray) cores = pmu_list_cores(root);
	struct event_encoding plain = event_encoding_of(&spec->attr);
	bool generic = plain.type == PERF_TYPE_HARDWARE || plain.type == PERF_TYPE_HW_CACHE;
	bool bare_name = pmu && strcmp(pmu, written->name) != 0;
	for (unsigned i = 0; i < cores->len; i++) {
		const struct core_pmu *core = cores->pdata[i];
		struct event_encoding encoding = plain;
		if (generic)
			encoding.config |= (uint64_t)core->type << PERF_PMU_TYPE_SHIFT;
		else if (is_raw_name(written->name))
			encoding.type = core->type;

		if (bare_name && pmu_has_event(root, core->name, written->name))
			TRY(encode_named(root, core, written, spec->encodings));
		else if (generic || encoding.type == core->type)
			g_array_append_val(spec->encodings, encoding);
	}
	/* Before Linux 6.6, arm64 refuses a PMU's type in the config, and goes by the CPU. */
	if (generic && cores->len)
		g_array_append_val(spec->encodings, plain);
	return NULL;
}

struct error *event_names_resolve(const char *pmu_root, const struct written_event *written,
				  GPtrArray *specs)
{
	g_autoptr(GPtrArray) found = event_specs_new();
	g_autofree char *pmu = NULL;
	TRY(find(pmu_root, written, found, &pmu));
	for (unsigned i = 0; i < found->len; i++) {
		TRY(apply_suffix(pmu_root, pmu, written, found->pdata[i]));
		TRY(encode_for_cores(pmu_root, pmu, written, found->pdata[i]));
	}
	g_ptr_array_extend_and_steal(specs, g_steal_pointer(&found));
	return NULL;
}
