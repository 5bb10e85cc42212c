#include "agent/capture/idle_plan.h"

#include "agent/capture/procfs.h"
#include "agent/symbols/kallsyms.h"
#include "shared/perf/idle.h"

/* In a pid namespace, kernel threads have pid 0 too, and only names tell idling from them. */
static bool can_find_idle_task(void)
{
	if (!procfs_in_pid_namespace())
		return true;

	struct kernel_text text;
	g_autoptr(Error) err = kallsyms_find_text(KALLSYMS_PATH, false, &text);
	return !err;
}

/* An address alone does not tell whether the idle loop or a softirq has called a function. */
static void add_private_callchain(struct perf_event_attr *attr)
{
	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN)
		return;
	attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	attr->exclude_callchain_user = true;
}

void idle_plan_group(GPtrArray *group)
{
	const struct event_spec *leader = group->pdata[0];
	bool leader_reads = leader->attr.sample_type & PERF_SAMPLE_READ;
	for (unsigned i = 0; i < group->len; i++) {
		struct perf_event_attr *attr = &((struct event_spec *)group->pdata[i])->attr;
		const struct perf_event_attr *sampler = leader_reads ? &leader->attr : attr;
		if (!attr_is_clock(sampler) || sampler->exclude_kernel)
			continue;
		if (can_find_idle_task())
			add_private_callchain(attr);
		else if (attr_is_clock(attr))
			attr->exclude_idle = true;
	}
}
