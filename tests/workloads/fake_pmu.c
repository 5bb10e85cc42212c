/*
 * A library to preload into an agent, which then finds a machine with hardware counters. It accepts
 * and refuses events as that machine's kernel does, and opens cpu-clock in place of those it
 * accepts, so one count is one nanosecond. tests/system/harness/fake_pmu.py sets it up.
 *
 *   PMU_MACHINE   intel, intel-hybrid, amd, arm-6.1 or arm-6.6. Where there are two kinds of
 *                 cores, even CPUs are big and odd ones small
 *   PMU_SYSFS     the directory that stands for /sys/bus/event_source/devices
 *   PMU_LOG       a file that gets a line for each hardware counter that was opened
 *   PMU_COUNTERS  how many counters a CPU has (6). A larger group is refused
 *   PMU_HELD      how many of them others have pinned, as the NMI watchdog does (0)
 *   PMU_RUNNING   the percentage of the time for which a hardware group has the PMU (100)
 *   PMU_NO_LOST   1 refuses PERF_FORMAT_LOST for any event, as Linux does before 6.0
 *
 * Multiplexing shows in what read() returns, for any read_format: the counts and time_running
 * shrink. That follows PMU_RUNNING, and the groups that compete for a CPU's counters. Under
 * PMU_RUNNING an event with a fixed period also takes fewer samples; one with a frequency does not.
 */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define SYSFS "/sys/bus/event_source/devices"

enum {
	TYPE_ARM_BIG = 8,
	TYPE_SMALL = 10,
	TYPE_IBS = 11,
	/* cpu_atom has no such generic event. */
	L1D_READ_MISS = PERF_COUNT_HW_CACHE_RESULT_MISS << 16,
	DESCRIPTORS = 4096,
};

static struct counter {
	uint64_t read_format;
	int pmu; /* 0 for a software event */
	int leader, pid, cpu;
	int members; /* of a leader: the hardware counters in its group */
	bool open, pinned;
} counters[DESCRIPTORS];

static long setting(const char *name, long fallback)
{
	const char *text = getenv(name);

	return text ? strtol(text, NULL, 10) : fallback;
}

static bool machine_is(const char *prefix)
{
	return strncmp(getenv("PMU_MACHINE") ?: "intel", prefix, strlen(prefix)) == 0;
}

static int pmu_of_cpu(int cpu)
{
	if (cpu > 0 && cpu % 2 && (machine_is("arm") || machine_is("intel-hybrid")))
		return TYPE_SMALL;
	return machine_is("arm") ? TYPE_ARM_BIG : PERF_TYPE_RAW;
}

static bool is_generic(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

/* AMD's core PMU has no precision. It hands cycles on to IBS, which cannot exclude anything. */
static int choose_on_amd(const struct perf_event_attr *attr)
{
	if (attr->precise_ip > 2)
		return -EOPNOTSUPP;
	if (attr->type != PERF_TYPE_HARDWARE || attr->config != PERF_COUNT_HW_CPU_CYCLES)
		return -ENOENT;
	bool excludes = attr->exclude_guest || attr->exclude_host || attr->exclude_kernel ||
			attr->exclude_user || attr->exclude_hv || attr->exclude_idle;
	return excludes ? -EINVAL : TYPE_IBS;
}

/* The type of the PMU that takes the event, or a negative errno. */
static int choose_pmu(const struct perf_event_attr *attr, int cpu)
{
	int own = pmu_of_cpu(cpu);
	int asked = (int)(is_generic(attr) ? attr->config >> PERF_PMU_TYPE_SHIFT : attr->type);

	if (is_generic(attr) && asked && machine_is("arm-6.1"))
		return -ENOENT;
	/* No PMU of arm64 has the raw type, so the kernel offers such an event to each. */
	if (asked && asked != own && !(asked == PERF_TYPE_RAW && machine_is("arm")))
		return -ENOENT;
	if (machine_is("amd") && attr->precise_ip)
		return choose_on_amd(attr);
	if (own != TYPE_SMALL || machine_is("arm"))
		return own;
	if (attr->type == PERF_TYPE_HW_CACHE && (uint32_t)attr->config == L1D_READ_MISS)
		return -ENOENT;
	return attr->precise_ip > 2 ? -EOPNOTSUPP : own;
}

static bool fits_group(int pmu, int leader)
{
	if (leader < 0)
		return true;
	if (counters[leader].pmu && (counters[leader].pmu != pmu || pmu == TYPE_IBS))
		return false;
	return counters[leader].members < setting("PMU_COUNTERS", 6);
}

static void log_counter(const struct perf_event_attr *attr, int pmu, int pid, int cpu)
{
	FILE *log = getenv("PMU_LOG") ? fopen(getenv("PMU_LOG"), "ae") : NULL;

	if (!log)
		return;
	(void)fprintf(log,
		      "pid=%d cpu=%d pmu=%d type=%u config=%llu config1=%llu precise_ip=%d "
		      "exclude_guest=%d\n",
		      pid, cpu, pmu, attr->type, attr->config, attr->config1, (int)attr->precise_ip,
		      (int)attr->exclude_guest);
	(void)fclose(log);
}

static long open_event(const struct perf_event_attr *asked, int pid, int cpu, int leader,
		       long flags)
{
	struct perf_event_attr attr = *asked;
	int pmu = 0;

	if (attr.read_format & PERF_FORMAT_LOST && setting("PMU_NO_LOST", 0)) {
		errno = EINVAL;
		return -1;
	}
	if (attr.type != PERF_TYPE_SOFTWARE && attr.type != PERF_TYPE_TRACEPOINT) {
		pmu = choose_pmu(&attr, cpu);
		if (pmu < 0 || !fits_group(pmu, leader)) {
			errno = pmu < 0 ? -pmu : EINVAL;
			return -1;
		}
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = PERF_COUNT_SW_CPU_CLOCK;
		attr.config1 = attr.config2 = attr.precise_ip = 0;
		if (!attr.freq)
			attr.sample_period =
				attr.sample_period * 100 / (setting("PMU_RUNNING", 100) ?: 1);
	}
	long fd = REAL(syscall)(SYS_perf_event_open, &attr, pid, cpu, leader, flags);
	if (fd < 0)
		return fd;
	if (fd >= DESCRIPTORS)
		abort();
	counters[fd] = (struct counter){ .read_format = attr.read_format,
					 .pmu = pmu,
					 .leader = leader < 0 ? (int)fd : leader,
					 .pid = pid,
					 .cpu = cpu,
					 .open = true,
					 .pinned = attr.pinned };
	counters[counters[fd].leader].members += pmu != 0;
	if (pmu)
		log_counter(asked, pmu, pid, cpu);
	return fd;
}

long syscall(long number, ...)
{
	va_list list;
	long result;

	va_start(list, number);
	if (number == SYS_perf_event_open) {
		const struct perf_event_attr *attr = va_arg(list, struct perf_event_attr *);
		int pid = va_arg(list, int), cpu = va_arg(list, int), leader = va_arg(list, int);

		result = open_event(attr, pid, cpu, leader, va_arg(list, long));
	} else {
		long words[6];

		for (int i = 0; i < 6; i++)
			words[i] = va_arg(list, long);
		result = REAL(syscall)(number, words[0], words[1], words[2], words[3], words[4],
				       words[5]);
	}
	va_end(list);
	return result;
}

int close(int fd)
{
	if (fd >= 0 && fd < DESCRIPTORS && counters[fd].open)
		counters[fd] = (struct counter){ 0 };
	return REAL(close)(fd);
}

/* Pinned groups get their counters first, in the order of opening. The others take turns. */
static double share_of(const struct counter *group)
{
	long room = setting("PMU_COUNTERS", 6) - setting("PMU_HELD", 0), wanted = 0;

	for (const struct counter *other = counters; other < counters + DESCRIPTORS; other++) {
		if (other->pid != group->pid || other->cpu != group->cpu)
			continue;
		if (other == group && group->pinned)
			return group->members <= room;
		if (!other->pinned)
			wanted += other->members;
		else if (other->members <= room)
			room -= other->members;
	}
	if (group->members > room)
		return 0;
	double share = (double)setting("PMU_RUNNING", 100) / 100;
	return wanted > room ? share * (double)room / (double)wanted : share;
}

static void scale(uint64_t *word, double share)
{
	*word = (uint64_t)((double)*word * share);
}

static void scale_counts(uint64_t *words, uint64_t format, double share)
{
	size_t enabled = !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED);
	size_t running = !!(format & PERF_FORMAT_TOTAL_TIME_RUNNING);
	size_t stride = 1 + !!(format & PERF_FORMAT_ID) + !!(format & PERF_FORMAT_LOST);

	if (running)
		scale(&words[1 + enabled], share);
	if (!(format & PERF_FORMAT_GROUP))
		scale(&words[0], share);
	for (size_t i = 0; format & PERF_FORMAT_GROUP && i < words[0]; i++)
		scale(&words[1 + enabled + running + i * stride], share);
}

ssize_t read(int fd, void *buffer, size_t size)
{
	ssize_t got = REAL(read)(fd, buffer, size);

	if (got <= 0 || fd >= DESCRIPTORS || !counters[fd].open)
		return got;
	const struct counter *group = &counters[counters[fd].leader];
	if (!group->members)
		return got;
	double share = share_of(group);
	if (group->pinned && share == 0)
		return 0;
	scale_counts(buffer, counters[fd].read_format, share);
	return got;
}

/* What read() is in a build with _FORTIFY_SOURCE. */
ssize_t checked_read(int fd, void *buffer, size_t size, size_t room) __asm__("__read_chk");
ssize_t checked_read(int fd, void *buffer, size_t size, size_t room)
{
	return read(fd, buffer, size);
}

static const char *redirect(const char *path, char moved[PATH_MAX])
{
	if (!getenv("PMU_SYSFS") || strncmp(path, SYSFS, strlen(SYSFS)) != 0)
		return path;
	(void)snprintf(moved, PATH_MAX, "%s%s", getenv("PMU_SYSFS"), path + strlen(SYSFS));
	return moved;
}

#define REDIRECTED(path) redirect(path, (char[PATH_MAX]){ 0 })

int open64(const char *path, int flags, ...)
{
	va_list list;

	va_start(list, flags);
	mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(list, mode_t) : 0;
	va_end(list);
	return REAL(open64)(REDIRECTED(path), flags, mode);
}

DIR *opendir(const char *path)
{
	return REAL(opendir)(REDIRECTED(path));
}

int stat64(const char *path, struct stat64 *status)
{
	return REAL(stat64)(REDIRECTED(path), status);
}

int access(const char *path, int mode)
{
	return REAL(access)(REDIRECTED(path), mode);
}
