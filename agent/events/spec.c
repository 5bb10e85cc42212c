#include "agent/events/spec.h"

#include "agent/events/probe_spec.h"
#include "agent/host/cpus.h"

static void event_spec_free(void *data)
{
	struct event_spec *spec = data;
	if (!spec)
		return;
	g_free(spec->name);
	g_free(spec->filter);
	g_free(spec->pmu);
	probe_spec_free(spec->probe);
	g_free(spec->tracepoint.system);
	g_free(spec->tracepoint.format);
	g_clear_pointer(&spec->cpus, g_array_unref);
	g_array_unref(spec->encodings);
	g_free(spec);
}

GPtrArray *event_specs_new(void)
{
	return g_ptr_array_new_with_free_func(event_spec_free);
}

struct event_spec *event_spec_add(GPtrArray *specs, const char *name, uint32_t type,
				  uint64_t config)
{
	struct event_spec *spec = g_new0(struct event_spec, 1);
	spec->name = g_strdup(name);
	spec->encodings = g_array_new(false, false, sizeof(struct event_encoding));
	spec->attr.size = sizeof(spec->attr);
	spec->attr.type = type;
	spec->attr.config = config;
	spec->attr.exclude_guest = true;
	g_ptr_array_add(specs, spec);
	return spec;
}

/* The first of :u, :k and :h excludes every mode; each then lets its own in. */
static void modify_modes(struct event_spec *spec, const char *modifiers)
{
	if (!strpbrk(modifiers, "ukh"))
		return;
	struct perf_event_attr *attr = &spec->attr;
	if (!spec->modes_given)
		attr->exclude_user = attr->exclude_kernel = attr->exclude_hv = true;
	spec->modes_given = true;
	attr->exclude_user &= !strchr(modifiers, 'u');
	attr->exclude_kernel &= !strchr(modifiers, 'k');
	attr->exclude_hv &= !strchr(modifiers, 'h');
}

struct error *event_spec_modify(struct event_spec *spec, const char *modifiers)
{
	struct perf_event_attr *attr = &spec->attr;
	modify_modes(spec, modifiers);
	if (strpbrk(modifiers, "GH")) {
		attr->exclude_guest = !strchr(modifiers, 'G');
		attr->exclude_host = !strchr(modifiers, 'H');
	}
	attr->exclude_idle |= !!strchr(modifiers, 'I');
	attr->pinned |= !!strchr(modifiers, 'D');
	attr->exclusive |= !!strchr(modifiers, 'e');
	spec->reads_counts |= !!strchr(modifiers, 'S');
	spec->most_precise |= !!strchr(modifiers, 'P');

	unsigned precision = attr->precise_ip;
	for (const char *letter = modifiers; *letter; letter++)
		precision += *letter == 'p';
	if (precision > PRECISION_MAX)
		return error_new(ERROR_USAGE, "the event %s asks for more precision than :ppp",
				 spec->name);
	attr->precise_ip = spec->most_precise ? PRECISION_MAX : precision;
	return NULL;
}

bool event_spec_counts_on(const struct event_spec *spec, int cpu)
{
	return !spec->cpus || cpus_contain(spec->cpus, cpu);
}

struct event_encoding event_encoding_of(const struct perf_event_attr *attr)
{
	return (struct event_encoding){ attr->type, attr->config, attr->config1, attr->config2 };
}

void event_encoding_apply(const struct event_encoding *encoding, struct perf_event_attr *attr)
{
	attr->type = encoding->type;
	attr->config = encoding->config;
	attr->config1 = encoding->config1;
	attr->config2 = encoding->config2;
}

bool event_specs_need_pmu(const GPtrArray *specs)
{
	for (unsigned i = 0; i < specs->len; i++) {
		uint32_t type = ((const struct event_spec *)specs->pdata[i])->attr.type;
		if (type != PERF_TYPE_SOFTWARE && type != PERF_TYPE_TRACEPOINT)
			return true;
	}
	return false;
}

bool event_specs_equal(const GPtrArray *a, const GPtrArray *b)
{
	if (a->len != b->len)
		return false;
	for (unsigned i = 0; i < a->len; i++) {
		const struct event_spec *left = a->pdata[i], *right = b->pdata[i];
		if (left->role != right->role || left->rationed_walks != right->rationed_walks ||
		    strcmp(left->name, right->name) != 0 ||
		    g_strcmp0(left->filter, right->filter) != 0 ||
		    !probe_specs_equal(left->probe, right->probe) ||
		    memcmp(&left->attr, &right->attr, sizeof(left->attr)) != 0)
			return false;
	}
	return true;
}
