#include "agent/cli/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "agent/capture/counters.h"
#include "agent/capture/kernel_walk.h"
#include "agent/events/multiplexing.h"
#include "agent/events/tracepoints.h"
#include "agent/host/kernel_files.h"
#include "agent/host/procfs.h"
#include "agent/kubernetes/pod_watch.h"
#include "agent/probes/probes.h"
#include "agent/waits/kernel_waits.h"
#include "shared/units.h"

#define PODS_TIMEOUT_NS (3 * NS_PER_SECOND)

static void print_line(const char *subject, bool available, const char *otherwise)
{
	if (available)
		printf("%-36syes\n", subject);
	else
		printf("%-36sno: %s\n", subject, otherwise);
}

static void print_permission(const char *subject, bool available, enum permission permission)
{
	g_autofree char *advice = permission_advice(permission);
	print_line(subject, available, advice);
}

static struct error *never_counted(const GPtrArray *group)
{
	const struct event_spec *leader = group->pdata[0];
	return error_new(ERROR_FAILED,
			 "%s %s never gets the PMU, so it would have no samples: %s%s",
			 group->len > 1 ? "the group of" : "the event", leader->name,
			 group->len > 1 ? "split the group, or unpin other events (:D, :e)"
					: "unpin events (:D, :e), here or in other programs",
			 kernel_setting("nmi_watchdog", 0)
				 ? ", or free the NMI watchdog's counter with `sysctl "
				   "kernel.nmi_watchdog=0`"
				 : "");
}

/* The kernel accepts any group that would fit an empty PMU. Only the times tell if it runs. */
static struct error *check_pmu_time(const GPtrArray *plan, bool on_tasks)
{
	g_autoptr(GArray) shares = multiplexing_measure(plan, on_tasks);
	for (unsigned i = 0; i < plan->len; i++) {
		const GPtrArray *group = plan->pdata[i];
		double share = g_array_index(shares, double, i);
		if (share == 0)
			return never_counted(group);
		if (share < 0.99)
			printf("%s%s is multiplexed: it has the PMU for %.0f%% of the time\n",
			       group->len > 1 ? "the group of " : "",
			       ((const struct event_spec *)group->pdata[0])->name, 100 * share);
	}
	return NULL;
}

/* Opens the plan's counters on the agent itself, to start at an exec that never comes. */
static struct error *try_plan(const struct plan_options *options,
			      const struct kernel_support *support, bool on_tasks, bool print)
{
	g_autoptr(GPtrArray) plan = NULL;
	g_autoptr(Target) target = NULL;
	g_autoptr(Buffers) buffers = NULL;
	g_autoptr(Counters) counters = NULL;
	TRY(plan_make(options, support, true, &plan));
	TRY(check_pmu_time(plan, on_tasks));
	TRY(target_open(&(struct target_options){ TARGET_COMMAND }, getpid(), NULL, support,
			&target));
	TRY(buffers_open(1, plan, &buffers));
	TRY(counters_new(plan, target, buffers, NULL, &counters));
	TRY(counters_start_at_exec(counters, getpid()));

	g_autofree char *events = counters_describe(counters);
	if (print)
		printf("would record %s\n", events);
	return NULL;
}

static void print_tracepoints(const struct kernel_support *support)
{
	g_autoptr(GArray) requests = g_array_new(false, false, sizeof(struct event_request));
	struct event_request request = { .events = "sched:sched_switch" };
	g_array_append_val(requests, request);
	g_autoptr(Error) err = tracepoints_check_access();
	if (!err)
		err = try_plan(&(struct plan_options){ .requests = requests }, support, true,
			       false);
	print_line(support->kernel_waits ? "tracepoints" : "tracepoints, --trace-offcpu", !err,
		   err ? err->message : NULL);
}

/* The kernel shows zeros for addresses that this user may not know. */
static bool kernel_addresses_are_visible(void)
{
	FILE *symbols = fopen("/proc/kallsyms", "re");
	if (!symbols)
		return false;
	bool visible = false;
	char line[512];
	for (int i = 0; i < 1000 && !visible && fgets(line, sizeof(line), symbols); i++)
		visible = g_ascii_strtoull(line, NULL, 16) != 0;
	(void)fclose(symbols);
	return visible;
}

static void print_kernel_walk(const Target *target, const struct kernel_support *support)
{
	g_autoptr(KernelWalk) walk = NULL;
	g_autoptr(Error) err = kernel_walk_load(target, support, &walk);
	g_autofree char *advice =
		err ? g_strdup_printf("stacks are unwound from copies of %d KiB; %s",
				      STACK_COPY_DEFAULT >> 10, err->message)
		    : NULL;
	print_line("stacks walked in the kernel", !err, advice);
	print_line("Python, Java, Node, Ruby and PHP", !err,
		   "without walks in the kernel, only a perf map names their functions");
}

static void print_kernel_waits(const Target *target, struct kernel_support *support)
{
	g_autoptr(KernelWaits) waits = NULL;
	g_autoptr(Error) err = kernel_waits_load(target, support, &waits);
	g_autofree char *advice =
		err ? g_strdup_printf(
			      "--trace-offcpu samples every context switch, and knows no wakers; %s",
			      err->message)
		    : NULL;
	support->kernel_waits = !err;
	print_line("waits timed in the kernel", !err, advice);
	if (waits)
		print_line("time throttled by a cgroup's quota", kernel_waits_see_throttles(waits),
			   "needs a kernel with CPU quotas, and Linux 6.18 or kprobes");
}

static void print_bpf(struct kernel_support *support)
{
	g_autoptr(Target) target = NULL;
	g_autoptr(Error) err = target_open(&(struct target_options){ TARGET_COMMAND }, getpid(),
					   NULL, support, &target);
	if (!err)
		err = target_start_filter(target, support);
	g_autofree char *advice =
		err ? g_strdup_printf(
			      "their time shows as unsampled_ns; needs root, or CAP_BPF and "
			      "CAP_PERFMON, on Linux 5.13 with BTF (%s)",
			      err->message)
		    : NULL;
	print_line("their short and set-user-id tasks", !err, advice);
	if (!target)
		return;
	print_kernel_walk(target, support);
	print_kernel_waits(target, support);
	g_autoptr(Error) no_probes = probes_check_support(target, support);
	print_line("probes (uprobe:, usdt:, latency:)", !no_probes,
		   no_probes ? no_probes->message : NULL);
}

static struct error *print_pods(const struct kubernetes_options *options, const Cgroups *cgroups)
{
	g_autoptr(PodWatch) watch = NULL;
	TRY(pod_watch_start(&(struct pod_watch_options){ *options, cgroups, .quiet = true },
			    &watch));
	pod_watch_await_first(watch, PODS_TIMEOUT_NS);
	g_autoptr(Error) err =
		watch ? pod_watch_check(watch)
		      : error_new(
				ERROR_NOT_FOUND,
				"this is no pod, or --kubernetes is no; it also takes an API server's URL");
	print_line("names of pods", !err, err ? err->message : NULL);
	return NULL;
}

static void print_support(struct kernel_support *support)
{
	print_line("own processes (COMMAND, -p)", true, NULL);
	print_bpf(support);
	print_permission("whole host, cgroups (-a, --cgroup)", support->whole_host,
			 PERMIT_WHOLE_HOST);
	print_permission("samples in the kernel", support->kernel_samples, PERMIT_KERNEL_SAMPLES);
	print_line("kernel function names", kernel_addresses_are_visible(),
		   "run as root or with CAP_SYSLOG, and keep kernel.kptr_restrict below 2");
	print_line("every process of the host", !procfs_in_pid_namespace(),
		   "this is a pid namespace: use the host's (--pid=host, hostPID: true)");
	print_line("software events (cpu-clock)", true, NULL);
	print_line("hardware events (cycles)", support->cycles,
		   "no PMU; a virtual machine needs a virtual PMU");
	print_tracepoints(support);
	print_line("exact loss for each event", support->lost_counters, "needs Linux 6.0");
	print_line("build-ids from the kernel", support->build_ids, "needs Linux 5.12");
	print_line("each sample's cgroup", support->cgroups, "needs Linux 5.7");
	print_line("{A,B}:S for COMMAND and -p", support->inherited_reads, "needs Linux 6.12");
	print_line("--defer-callchains", support->deferred_callchains, "needs Linux 6.19");
	printf("%-36s%" PRIu64 " Hz (kernel.perf_event_max_sample_rate)\n", "highest frequency",
	       support->max_frequency);
	printf("%-36s%" PRId64 " frames (kernel.perf_event_max_stack)\n", "deepest stack",
	       kernel_setting("perf_event_max_stack", PERF_MAX_STACK_DEPTH));
}

static void list_target(void *target, GArray *pids)
{
	target_list_processes(target, pids);
}

/* Loads the probes' programs and finds their sites, but sets no breakpoint. */
static struct error *try_probes(const struct record_settings *settings,
				const struct kernel_support *support, Target *target)
{
	g_autoptr(GPtrArray) plan = NULL;
	TRY(plan_make(&settings->plan, support, true, &plan));
	if (target_kind_is_tasks(target->kind))
		error_free(target_start_filter(target, support));
	g_autoptr(ProbeFollower) follower = probe_follower_new(&(struct probe_follower_options){
		target, list_target, settings->command ? settings->command[0] : NULL });
	probe_follower_allow_unsafe(follower, settings->unsafe_return_probes);
	g_autoptr(Probes) probes = probes_new(target, follower, BREAKPOINTS_NONE, NULL);
	return probes_start(probes, plan, support, NULL);
}

struct error *check_run(const struct record_settings *settings)
{
	struct utsname system = { 0 };
	uname(&system);
	printf("Linux %s on %s, user %u, kernel.perf_event_paranoid = %" PRId64 "\n\n",
	       system.release, system.machine, geteuid(),
	       kernel_setting("perf_event_paranoid", PERMIT_OWN_PROCESSES));

	struct kernel_support support;
	TRY(kernel_support_probe(&support));
	print_support(&support);
	g_autoptr(Cgroups) cgroups = cgroups_new();
	TRY(print_pods(&settings->kubernetes, cgroups));
	putchar('\n');

	g_autoptr(Target) target = NULL;
	TRY(target_open(&settings->target, getpid(), cgroups, &support, &target));
	TRY(try_probes(settings, &support, target));
	return try_plan(&settings->plan, &support, target_kind_is_tasks(settings->target.kind),
			true);
}
