#include "shared/perf/idle.h"

#include <glib.h>

#include "shared/perf/abi.h"

enum {
	/* x86's boot CPU, from its first instruction down to a halt in the ACPI driver, has 15. */
	IDLE_LOOP_DEPTH_MAX = 16
};

/*
 * All are prefixes, which also covers suffixes such as ".isra.0". A section's marker shares its
 * address with a function, and perf and old kernels may prefer the marker as the name.
 */
static const char *const interrupt_entries[] = {
	"__do_softirq", "handle_softirqs", "do_softirq", "call_softirq", "irq_exit", "__irq_exit",
	"__softirqentry_text_start", "__irqentry_text_start",
	/* x86 since Linux 5.8, and before */
	"asm_sysvec_", "asm_common_interrupt", "common_interrupt", "ret_from_intr", "do_IRQ",
	"apic_timer_interrupt", "reschedule_interrupt", "call_function_interrupt",
	"call_function_single_interrupt",
	/* Arm */
	"el1h_64_irq", "el1_interrupt", "el1_irq", "gic_handle_irq", "__irq_svc", NULL
};

static const char *const idle_loop[] = { "do_idle",     "cpu_startup_entry", "cpu_idle",
					 "cpu_do_idle", "default_idle",      "arch_cpu_idle",
					 "cpuidle_",    "poll_idle",         "mwait_idle",
					 "intel_idle",  "acpi_idle_",        "__cpuidle_text_start",
					 NULL };

/* Where the idle loop enables interrupts under a name that does not say "idle" or "halt". */
static const char *const other_leaves[] = { "arch_local_irq_enable",  "native_irq_enable",
					    "finish_task_switch",     "flush_smp_call_function_",
					    "xen_hypercall_sched_op", "snooze_loop",
					    "__sched_text_end",       NULL };

/* These look for an idle CPU, or for work to give one. */
static const char *const idle_cpu_searches[] = { "idle_cpu",
						 "available_idle_cpu",
						 "sched_idle_cpu",
						 "select_idle_",
						 "__select_idle_",
						 "find_idlest_",
						 "nohz_idle_",
						 "_nohz_idle_",
						 "newidle_",
						 "sched_balance_",
						 NULL };

static bool starts_with_any(const char *name, const char *const *prefixes)
{
	for (; *prefixes; prefixes++) {
		if (**prefixes == *name && g_str_has_prefix(name, *prefixes))
			return true;
	}
	return false;
}

enum idle_hint idle_hint_of_function(const char *name)
{
	if (starts_with_any(name, interrupt_entries))
		return IDLE_HINT_INTERRUPT;
	if (starts_with_any(name, idle_loop))
		return IDLE_HINT_LOOP;
	if (strstr(name, "idle"))
		return starts_with_any(name, idle_cpu_searches) ? IDLE_HINT_OTHER : IDLE_HINT_LEAF;
	return strstr(name, "halt") || starts_with_any(name, other_leaves) ? IDLE_HINT_LEAF
									   : IDLE_HINT_OTHER;
}

unsigned idle_hint_of_dso(const char *dso)
{
	/* ACPI's idle driver is in the module "processor". */
	bool may_idle = g_str_equal(dso, KERNEL_MAP_NAME) || g_str_equal(dso, "[processor]") ||
			strstr(dso, "idle");

	return may_idle ? 0 : IDLE_HINT_OTHER;
}

bool idle_hints_mean_idling(struct idle_hints hints)
{
	if (hints.any & IDLE_HINT_INTERRUPT)
		return false;
	if (hints.any & IDLE_HINT_LOOP)
		return true;
	if (hints.any)
		return hints.any & IDLE_HINT_LEAF && hints.frames == 1;
	return hints.frames <= IDLE_LOOP_DEPTH_MAX;
}

bool attr_is_clock(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
						    attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

bool event_name_is_clock(const char *name)
{
	return g_str_has_prefix(name, "cpu-clock") || g_str_has_prefix(name, "task-clock");
}
