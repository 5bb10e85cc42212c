#include "agent/events/filter_steps.h"
#include "agent/events/generic.h"
#include "agent/events/pmu.h"
#include "agent/events/syntax.h"
#include "agent/host/procfs.h"
#include "agent/orders/policy.h"
#include "shared/perf/trace_format.h"

/* The value of a probe's first term serves as its filter. */
static void try_probe(const struct parsed_event *event)
{
	g_autoptr(GPtrArray) specs = event_specs_new();
	g_autoptr(Error) err = probe_spec_add(event, specs);
	if (err || specs->len == 0)
		return;
	const struct event_spec *spec = specs->pdata[0];
	g_assert_cmpuint(spec->probe->payload_size, <=, PROBE_PAYLOAD_MAX);
	g_autoptr(GPtrArray) plan = g_ptr_array_new();
	g_ptr_array_add(plan, specs);
	probe_specs_describe(plan);
	g_autoptr(TraceFormat) format = trace_format_parse(&spec->tracepoint);
	for (unsigned i = 0; i < spec->probe->field_count; i++)
		g_assert_nonnull(trace_format_find(format, spec->probe->fields[i].name));

	struct compiled_filter steps = { 0 };
	const char *filter = event->terms && event->terms->len
				     ? g_array_index(event->terms, struct event_term, 0).value
				     : NULL;
	error_free(filter_compile_for_probe(spec->probe, filter ?: "", &steps));
}

static void try_event(const struct parsed_event *event, const char *group_modifiers)
{
	try_probe(event);
	g_autoptr(Error) refusal = policy_check_spelling(event, group_modifiers);
	if (!refusal && policy_guess_kind(event) != REMOTE_PROBES)
		g_assert_true(!strchr(event->name, '/') && !strstr(event->name, ".."));
	g_assert_true(*event->name && g_str_has_prefix(event->text, event->name));

	uint32_t type = 0;
	uint64_t config = 0;
	generic_event_find(event->name, &type, &config);
	g_autoptr(GPtrArray) specs = event_specs_new();
	struct event_spec *spec = event_spec_add(specs, event->text, type, config);
	error_free(event_spec_modify(spec, event->modifiers));
	error_free(event_spec_modify(spec, group_modifiers));
	for (unsigned i = 0; event->terms && i < event->terms->len; i++)
		error_free(pmu_apply_term("/nonexistent", "cpu",
					  &g_array_index(event->terms, struct event_term, i),
					  &spec->attr));
}

static void try_tracepoint_filter(const char *text)
{
	static const char format[] =
		"format:\n\tfield:char a[16];\toffset:8;\tsize:16;\tsigned:0;\n"
		"\tfield:__data_loc char[] b;\toffset:24;\tsize:4;\tsigned:0;\n"
		"\tfield:short c;\toffset:28;\tsize:2;\tsigned:1;\n";
	struct tracepoint tracepoint = { .format = (char *)format };
	struct compiled_filter steps = { 0 };
	if (filter_compile_for_tracepoint(&tracepoint, text, &steps))
		g_assert_cmpuint(steps.length, >, 0);
}

static void try_policy(const char *text)
{
	struct policy policy = { 0, CPU_BUDGET_DEFAULT };
	g_autoptr(Error) err = policy_parse_kinds(text, &policy.allowed);
	g_assert_true(err || policy.allowed == REMOTE_NONE || policy.allowed & REMOTE_SPEEDS);
	error_free(policy_parse_budget(text, &policy.cpu_budget));
	g_assert_true(policy.cpu_budget > 0 && policy.cpu_budget <= 100);
}

/* The same text also serves as a filter, as a policy, as a line of /proc/PID/maps, and as
 * /proc/PID/stat. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	try_tracepoint_filter(text);
	try_policy(text);
	struct mmap_record mmap;
	if (procfs_parse_mapping(text, &mmap))
		g_assert_true(mmap.size > 0 && *mmap.path);
	struct task_stat stat;
	if (procfs_parse_stat(text, &stat))
		g_assert_nonnull(strchr(text, ')'));

	g_autoptr(GPtrArray) groups = NULL;
	g_autoptr(Error) err = event_syntax_parse(text, &groups);
	g_assert_true(err ? err->code == ERROR_USAGE : groups->len > 0);
	for (unsigned i = 0; !err && i < groups->len; i++) {
		const struct parsed_group *group = groups->pdata[i];
		g_assert_true(group->braced ? group->events->len > 0 : group->events->len == 1);
		for (unsigned j = 0; j < group->events->len; j++)
			try_event(group->events->pdata[j], group->modifiers);
	}
	return 0;
}
