#include "agent/events/kernel_support.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/host/kernel_files.h"
#include "shared/files.h"

enum {
	DEFAULT_MAX_FREQUENCY = 100000
};

int sys_perf_event_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd,
			unsigned long flags)
{
	/* The kernel writes to the attr when it refuses its size. */
	struct perf_event_attr copy = *attr;
	return (int)syscall(SYS_perf_event_open, &copy, pid, cpu, group_fd,
			    flags | PERF_FLAG_FD_CLOEXEC);
}

struct perf_event_attr dummy_attr(void)
{
	return (struct perf_event_attr){
		.size = sizeof(struct perf_event_attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.disabled = true,
		.exclude_kernel = true,
		.exclude_hv = true,
	};
}

char *permission_advice(enum permission permission)
{
	int64_t level = kernel_setting("perf_event_paranoid", PERMIT_OWN_PROCESSES);
	if (level <= permission || geteuid() == 0)
		return g_strdup_printf(
			"kernel.perf_event_paranoid is %" PRId64 "; in a container, add the "
			"capabilities CAP_SYS_ADMIN and CAP_PERFMON, and let its seccomp profile pass "
			"perf_event_open",
			level);
	/* Levels above 2 are Debian's and Ubuntu's, and yield to CAP_SYS_ADMIN alone. */
	return g_strdup_printf("kernel.perf_event_paranoid is %" PRId64 ": run as root%s, or set "
			       "`sysctl kernel.perf_event_paranoid=%d`",
			       level, level > PERMIT_OWN_PROCESSES ? "" : " or with CAP_PERFMON",
			       permission);
}

uint64_t kernel_max_frequency(void)
{
	return kernel_setting("perf_event_max_sample_rate", DEFAULT_MAX_FREQUENCY);
}

static bool opens(const struct perf_event_attr *attr)
{
	g_auto(Fd) fd = sys_perf_event_open(attr, 0, -1, -1, 0);
	return fd >= 0;
}

static void probe_attr_bits(struct kernel_support *support)
{
	struct perf_event_attr attr = dummy_attr();
	attr.exclude_kernel = false;
	support->kernel_samples = opens(&attr);

	attr = dummy_attr();
	attr.read_format = PERF_FORMAT_LOST;
	support->lost_counters = opens(&attr);

	attr = dummy_attr();
	attr.build_id = true;
	support->build_ids = opens(&attr);

	attr = dummy_attr();
	attr.ksymbol = true;
	support->ksymbols = support->kernel_samples && opens(&attr);

	attr = dummy_attr();
	attr.namespaces = true;
	support->namespaces = opens(&attr);

	attr = dummy_attr();
	attr.sample_type = PERF_SAMPLE_CGROUP;
	support->cgroups = opens(&attr);

	attr = dummy_attr();
	attr.inherit = true;
	attr.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
	support->inherited_reads = opens(&attr);

	attr = dummy_attr();
	attr_set_flags(&attr, attr_flags(&attr) | ATTR_FLAG_DEFER_CALLCHAIN);
	support->deferred_callchains = opens(&attr);
}

static void probe_cycles(struct kernel_support *support)
{
	struct perf_event_attr attr = dummy_attr();
	attr.type = PERF_TYPE_HARDWARE;
	attr.config = PERF_COUNT_HW_CPU_CYCLES;
	attr.sample_period = 1 << 24;
	support->cycles = opens(&attr);
}

struct error *kernel_support_probe(struct kernel_support *support)
{
	struct perf_event_attr attr = dummy_attr();
	g_auto(Fd) own = sys_perf_event_open(&attr, 0, -1, -1, 0);
	if (own < 0 && (errno == EACCES || errno == EPERM)) {
		g_autofree char *advice = permission_advice(PERMIT_OWN_PROCESSES);
		return error_new(ERROR_DENIED, "perf events are not permitted: %s", advice);
	}
	if (own < 0 && errno == ENOSYS)
		return error_new(
			ERROR_FAILED,
			"this kernel or sandbox offers no perf events; in a container, add "
			"the capabilities CAP_SYS_ADMIN and CAP_PERFMON, without which its "
			"seccomp profile may hide perf_event_open");
	if (own < 0)
		return error_errno(errno, "this kernel or sandbox offers no perf events");

	g_auto(Fd) host = sys_perf_event_open(&attr, -1, sched_getcpu(), -1, 0);
	*support = (struct kernel_support){
		.whole_host = host >= 0,
		.max_frequency = kernel_max_frequency(),
	};
	probe_attr_bits(support);
	probe_cycles(support);
	return NULL;
}

static struct time_conv read_time_conv(const volatile struct perf_event_mmap_page *page)
{
	struct time_conv conv;
	uint32_t sequence;
	do {
		sequence = __atomic_load_n(&page->lock, __ATOMIC_ACQUIRE);
		conv = (struct time_conv){
			.time_shift = page->time_shift,
			.time_mult = page->time_mult,
			.time_zero = page->time_zero,
			.time_cycles = page->time_cycles,
			.time_mask = page->time_mask,
			.cap_user_time_zero = page->cap_user_time_zero,
			.cap_user_time_short = page->cap_user_time_short,
		};
	} while (__atomic_load_n(&page->lock, __ATOMIC_ACQUIRE) != sequence || sequence % 2);
	return conv;
}

struct time_conv kernel_time_conv(void)
{
	/* On x86 an event with use_clockid never has the conversion, so this one is without. */
	struct perf_event_attr attr = dummy_attr();
	g_auto(Fd) fd = sys_perf_event_open(&attr, 0, -1, -1, 0);
	void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, 0);
	if (page == MAP_FAILED)
		return (struct time_conv){ 0 };
	struct time_conv conv = read_time_conv(page);
	munmap(page, getpagesize());
	return conv;
}
