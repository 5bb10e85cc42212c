#include "agent/events/multiplexing.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <time.h>

#include "agent/events/open.h"
#include "agent/events/pmu.h"
#include "shared/files.h"
#include "shared/units.h"

/* The kernel turns to the next group at each tick, which is 10 ms at the slowest. */
#define MEASURE_NS (60 * NS_PER_MS)
#define MEASURE_NS_PER_GROUP (20 * NS_PER_MS)

static void close_element(void *fd)
{
	fd_close(*(int *)fd);
}

/* Returns the leader, or -1 if the group does not count here. Appends all members to fds. */
static int open_group(const GPtrArray *specs, pid_t pid, int cpu, GArray *fds)
{
	int leader_fd = -1;
	for (unsigned i = 0; i < specs->len; i++) {
		const struct event_spec *spec = specs->pdata[i];
		struct perf_event_attr attr = event_open_attr(spec, i == 0);
		attr.inherit = false;
		attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
		int fd = event_spec_counts_on(spec, cpu)
				 ? event_open(spec, attr, pid, cpu, leader_fd, 0)
				 : -1;
		if (fd < 0)
			return -1;
		g_array_append_val(fds, fd);
		if (i == 0)
			leader_fd = fd;
	}
	return leader_fd;
}

static uint64_t thread_time(void)
{
	struct timespec time = { 0 };
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

static double read_share(int leader_fd)
{
	struct {
		uint64_t value, enabled, running;
	} counts;
	/* A pinned group that found no room reads as the end of a file. */
	if (read(leader_fd, &counts, sizeof(counts)) != sizeof(counts))
		return 0;
	return counts.enabled ? (double)counts.running / (double)counts.enabled : 1;
}

static void try_on_cpu(const GPtrArray *plan, pid_t pid, int cpu, double *shares)
{
	cpu_set_t only = { 0 };
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only) != 0)
		return;

	g_autoptr(GArray) fds = g_array_new(false, false, sizeof(int));
	g_array_set_clear_func(fds, close_element);
	g_autofree int *leaders = g_new(int, plan->len);
	unsigned running = 0;
	for (unsigned i = 0; i < plan->len; i++) {
		const GPtrArray *specs = plan->pdata[i];
		leaders[i] = event_specs_need_pmu(specs) ? open_group(specs, pid, cpu, fds) : -1;
		running += leaders[i] >= 0 && ioctl(leaders[i], PERF_EVENT_IOC_ENABLE, 0) == 0;
	}
	uint64_t end = thread_time() + MEASURE_NS + running * MEASURE_NS_PER_GROUP;
	while (running && thread_time() < end)
		continue;
	for (unsigned i = 0; i < plan->len; i++) {
		double share = leaders[i] >= 0 ? read_share(leaders[i]) : 1;
		shares[i] = MIN(shares[i], share);
	}
}

static int first_allowed(const GArray *cpus, const cpu_set_t *allowed)
{
	for (unsigned i = 0; i < cpus->len; i++)
		if (CPU_ISSET(g_array_index(cpus, int, i), allowed))
			return g_array_index(cpus, int, i);
	return -1;
}

GArray *multiplexing_measure(const GPtrArray *plan, bool on_tasks)
{
	GArray *shares = g_array_new(false, false, sizeof(double));
	for (unsigned i = 0; i < plan->len; i++)
		g_array_append_vals(shares, &(double){ 1 }, 1);
	cpu_set_t allowed;
	if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
		return shares;

	g_autoptr(GPtrArray) cores = pmu_list_cores(PMU_ROOT);
	for (unsigned i = 0; i < MAX(cores->len, 1); i++) {
		const struct core_pmu *core = cores->len ? cores->pdata[i] : NULL;
		int cpu = core ? first_allowed(core->cpus, &allowed) : sched_getcpu();
		if (cpu >= 0)
			try_on_cpu(plan, on_tasks ? 0 : -1, cpu, &g_array_index(shares, double, 0));
	}
	sched_setaffinity(0, sizeof(allowed), &allowed);
	return shares;
}
