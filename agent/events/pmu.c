#include "agent/events/pmu.h"

#include "agent/host/cpus.h"
#include "agent/host/kernel_files.h"
#include "shared/options.h"

static bool has_file(const char *root, const char *pmu, const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(root, pmu, directory, name, NULL);
	return g_file_test(path, G_FILE_TEST_IS_REGULAR);
}

bool pmu_exists(const char *root, const char *pmu)
{
	return has_file(root, pmu, "", "type");
}

bool pmu_is_core(const char *root, const char *pmu)
{
	return strcmp(pmu, "cpu") == 0 || has_file(root, pmu, "", "cpus");
}

bool pmu_has_event(const char *root, const char *pmu, const char *event)
{
	return has_file(root, pmu, "events", event);
}

static uint32_t read_type(const char *root, const char *pmu)
{
	g_autofree char *type = kernel_file_text("%s/%s/type", root, pmu);
	return type ? g_ascii_strtoull(type, NULL, 10) : 0;
}

/* A CPU's own PMU has "cpus"; one outside the cores has "cpumask". */
static struct error *read_cpus(const char *root, const char *pmu, const char *file, GArray **cpus)
{
	g_autofree char *path = g_build_filename(root, pmu, file, NULL);
	return g_file_test(path, G_FILE_TEST_EXISTS) ? cpus_read(path, cpus) : NULL;
}

struct error *pmu_select(const char *root, const char *pmu, struct event_spec *spec)
{
	g_free(spec->pmu);
	spec->pmu = g_strdup(pmu);
	spec->attr.type = read_type(root, pmu);
	return read_cpus(root, pmu, "cpumask", &spec->cpus);
}

static void core_pmu_free(void *data)
{
	struct core_pmu *core = data;
	g_free(core->name);
	g_array_unref(core->cpus);
	g_free(core);
}

static int compare_types(const void *a, const void *b)
{
	uint32_t left = (*(struct core_pmu *const *)a)->type;
	uint32_t right = (*(struct core_pmu *const *)b)->type;
	return (left > right) - (left < right);
}

GPtrArray *pmu_list_cores(const char *root)
{
	GPtrArray *cores = g_ptr_array_new_with_free_func(core_pmu_free);
	g_auto(GStrv) pmus = kernel_directory_names("%s", root);
	for (char **pmu = pmus; *pmu; pmu++) {
		GArray *cpus = NULL;
		error_free(read_cpus(root, *pmu, "cpus", &cpus));
		if (!cpus)
			continue;
		struct core_pmu *core = g_new(struct core_pmu, 1);
		*core = (struct core_pmu){ g_strdup(*pmu), read_type(root, *pmu), cpus };
		g_ptr_array_add(cores, core);
	}
	if (cores->len == 1)
		g_ptr_array_set_size(cores, 0);
	g_ptr_array_sort(cores, compare_types);
	return cores;
}

struct error *event_term_number(const struct event_term *term, uint64_t *number)
{
	const char *text = term->value ? term->value : "1";
	bool hex = g_ascii_strncasecmp(text, "0x", 2) == 0;
	guint64 value;
	if (!g_ascii_string_to_unsigned(hex ? text + 2 : text, hex ? 16 : 10, 0, UINT64_MAX, &value,
					NULL))
		return error_new(ERROR_USAGE, "%s=%s is no number, such as 60 or 0x3c", term->key,
				 text);
	*number = value;
	return NULL;
}

static __u64 *config_field(struct perf_event_attr *attr, const char *name)
{
	if (strcmp(name, "config") == 0)
		return &attr->config;
	if (strcmp(name, "config1") == 0)
		return &attr->config1;
	return strcmp(name, "config2") == 0 ? &attr->config2 : NULL;
}

/* A format such as "config:0-7,32-35" says where the value's bits go, lowest first. */
static struct error *apply_format(const char *format, const struct event_term *term,
				  struct perf_event_attr *attr)
{
	uint64_t value;
	TRY(event_term_number(term, &value));

	g_auto(GStrv) parts = g_strsplit_set(format, ":,", -1);
	__u64 *field = parts[0] ? config_field(attr, parts[0]) : NULL;
	if (!field)
		return error_new(ERROR_FAILED, "the term %s has the unknown format \"%s\"",
				 term->key, format);
	unsigned width = 0;
	for (char **range = parts + 1; *range; range++) {
		unsigned first, last;
		if (!kernel_range_parse(*range, 63, &first, &last))
			return error_new(ERROR_INVALID, "the term %s has the broken format \"%s\"",
					 term->key, format);
		for (unsigned bit = first; bit <= last; bit++, width++, value >>= 1)
			*field = (*field & ~(1ULL << bit)) | (value & 1) << bit;
	}
	if (value)
		return error_new(ERROR_USAGE, "%s=%s does not fit in the term's %u bits", term->key,
				 term->value, width);
	return NULL;
}

static struct error *unknown_term(const char *root, const char *pmu, const struct event_term *term)
{
	g_auto(GStrv) known =
		kernel_directory_names("%s/%s/%s", root, pmu, term->value ? "format" : "events");
	const char *nearest = nearest_name(term->key, (const char *const *)known);
	if (nearest)
		return error_new(ERROR_USAGE, "the PMU %s has no \"%s\"; did you mean \"%s\"?", pmu,
				 term->key, nearest);
	return error_new(ERROR_USAGE, "the PMU %s has no \"%s\"; see format/ and events/ in %s/%s",
			 pmu, term->key, root, pmu);
}

static struct error *apply_field(const char *root, const char *pmu, const struct event_term *term,
				 struct perf_event_attr *attr)
{
	g_autofree char *format =
		config_field(attr, term->key)
			? g_strconcat(term->key, ":0-63", NULL)
			: kernel_file_text("%s/%s/format/%s", root, pmu, term->key);
	return format ? apply_format(format, term, attr) : unknown_term(root, pmu, term);
}

struct error *pmu_apply_term(const char *root, const char *pmu, const struct event_term *term,
			     struct perf_event_attr *attr)
{
	g_autofree char *definition =
		term->value ? NULL : kernel_file_text("%s/%s/events/%s", root, pmu, term->key);
	if (!definition)
		return apply_field(root, pmu, term, attr);

	g_autoptr(GArray) terms = NULL;
	TRY(event_terms_parse(definition, &terms));
	for (unsigned i = 0; i < terms->len; i++) {
		const struct event_term *part = &g_array_index(terms, struct event_term, i);
		/* "?" leaves the value to the user. */
		if (g_strcmp0(part->value, "?") != 0)
			TRY(apply_field(root, pmu, part, attr));
	}
	return NULL;
}
