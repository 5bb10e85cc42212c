#include "agent/orders/merge.h"

#include <inttypes.h>

static bool takes_precedence(const Demand *demand, bool standing, const Demand *present)
{
	if (standing != present->standing)
		return !standing;
	return demand_speed_is_higher(present, demand->asked, present->asked);
}

void merge_add_demands(GPtrArray *merged, const GPtrArray *demands, bool standing)
{
	for (unsigned i = 0; i < demands->len; i++) {
		const Demand *demand = demands->pdata[i];
		Demand *present = demands_find(merged, demand->name);
		if (present && !takes_precedence(demand, standing, present))
			continue;
		present = present ?: demands_add_copy(merged, demand);
		present->asked = present->granted = demand->asked;
		present->standing = standing;
	}
}

void merge_inherit(GPtrArray *merged, const GPtrArray *previous)
{
	for (unsigned i = 0; i < merged->len; i++) {
		Demand *demand = merged->pdata[i];
		const Demand *earlier = demands_find(previous, demand->name);
		if (earlier && speeds_equal(earlier->own, demand->own))
			demand->usage = earlier->usage;
	}
}

void merge_into_options(const GPtrArray *merged, const GPtrArray *own, struct plan_options *options)
{
	options->ordered_events = g_ptr_array_new();
	options->ordered_speeds = g_hash_table_new(g_str_hash, g_str_equal);
	/* Off-CPU time would otherwise put the host's own sched_switch at period 1. */
	for (unsigned i = 0; merged->len && i < own->len; i++) {
		EventSpec *leader = ((const GPtrArray *)own->pdata[i])->pdata[0];
		if (leader->attr.type == PERF_TYPE_TRACEPOINT)
			g_hash_table_insert(options->ordered_speeds, leader->name, &leader->speed);
	}
	for (unsigned i = 0; i < merged->len; i++) {
		Demand *demand = merged->pdata[i];
		if (demand->stopped_at)
			continue;
		options->trace_offcpu |= demand->kind == DEMAND_OFFCPU;
		if (demand->text)
			g_ptr_array_add(options->ordered_events, demand->text);
		g_hash_table_insert(options->ordered_speeds, demand->name, &demand->granted);
		for (char **member = demand->members; member && *member; member++)
			g_hash_table_insert(options->ordered_speeds, *member, &demand->granted);
	}
}

void merge_clear_options(struct plan_options *options)
{
	g_clear_pointer(&options->ordered_events, g_ptr_array_unref);
	g_clear_pointer(&options->ordered_speeds, g_hash_table_unref);
}

static char *format_speed(struct speed speed)
{
	return g_strdup_printf(speed.by_frequency ? "%" PRIu64 " Hz" : "period %" PRIu64,
			       speed.value);
}

static GString *next_part(GString *text, const char *separator)
{
	return g_string_append(text, text->len ? separator : "");
}

static void explain(GString *reason, const Demand *demand, const Demand *merged, double cpu_budget)
{
	g_autofree char *asked = format_speed(merged->asked),
			*granted = format_speed(merged->granted);
	if (demand->note)
		g_string_append(next_part(reason, "; "), demand->note);
	if (g_strcmp0(demand->text, merged->text) != 0)
		g_string_append_printf(next_part(reason, "; "),
				       "another burst has defined %s otherwise", demand->name);
	if (!speeds_equal(demand->asked, merged->asked))
		g_string_append_printf(next_part(reason, "; "), "another burst asks for %s at %s",
				       demand->name, asked);
	if (merged->stopped_at)
		g_string_append_printf(next_part(reason, "; "),
				       "%s was stopped to keep within --cpu-budget %g%%",
				       demand->name, cpu_budget);
	else if (!speeds_equal(merged->granted, merged->asked))
		g_string_append_printf(
			next_part(reason, "; "),
			"%s was lowered from %s to %s to keep within --cpu-budget %g%%",
			demand->name, asked, granted, cpu_budget);
}

/* Events at one speed share a group, since a report has only so many. */
static void add_to_groups(GArray *groups, const char *name, struct speed speed)
{
	uint64_t frequency = speed.by_frequency ? speed.value : 0,
		 period = speed.by_frequency ? 0 : speed.value;
	for (unsigned i = 0; i < groups->len; i++) {
		struct burst_group *group = &g_array_index(groups, struct burst_group, i);
		if (group->frequency != frequency || group->period != period)
			continue;
		unsigned count = g_strv_length(group->events);
		group->events = g_renew(char *, group->events, count + 2);
		group->events[count] = g_strdup(name);
		group->events[count + 1] = NULL;
		return;
	}
	burst_groups_add(groups, (const char *const[]){ name, NULL }, frequency, period);
}

static void add_in_force(struct grant *grant, GString *events, const char *name,
			 const Demand *merged)
{
	bool has_speed = merged->kind != DEMAND_OFFCPU;
	g_autofree char *speed = format_speed(merged->granted);
	add_to_groups(grant->groups, name, has_speed ? merged->granted : (struct speed){ 0 });
	g_string_append(next_part(events, ", "), name);
	if (has_speed)
		g_string_append_printf(events, " at %s", speed);
}

struct grant merge_describe(const GPtrArray *merged, const GPtrArray *demands, const char *note,
			    double cpu_budget)
{
	struct grant grant = { burst_groups_new() };
	GString *events = g_string_new(NULL), *reason = g_string_new(note);
	for (unsigned i = 0; i < demands->len; i++) {
		const Demand *demand = demands->pdata[i];
		const Demand *in_force = demands_find(merged, demand->name);
		explain(reason, demand, in_force, cpu_budget);
		if (in_force->stopped_at)
			continue;
		add_in_force(&grant, events, in_force->name, in_force);
		for (char **member = in_force->members; member && *member; member++)
			add_in_force(&grant, events, *member, in_force);
	}
	grant.events =
		g_string_free(g_string_append(events, events->len ? "" : "nothing more"), false);
	grant.reason = g_string_free(reason, reason->len == 0);
	return grant;
}

void grant_clear(struct grant *grant)
{
	g_clear_pointer(&grant->groups, g_array_unref);
	g_clear_pointer(&grant->events, g_free);
	g_clear_pointer(&grant->reason, g_free);
}
