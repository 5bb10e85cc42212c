#include "agent/events/open.h"

#include <sched.h>

#include "agent/events/kernel_support.h"
#include "agent/events/pmu.h"
#include "shared/files.h"
#include "shared/log.h"

struct perf_event_attr event_open_attr(const struct event_spec *spec, bool leads)
{
	struct perf_event_attr attr = spec->attr;
	attr.disabled = leads;
	if (spec->probe) {
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = PERF_COUNT_SW_BPF_OUTPUT;
		attr.freq = false;
		attr.sample_period = 1;
	}
	if (!leads && attr.sample_type & PERF_SAMPLE_READ) {
		attr.freq = false;
		attr.sample_period = 0;
	}
	return attr;
}

/* The kernel lowers its highest frequency by itself when sampling takes too long. */
static int open_within_rate(struct perf_event_attr *attr, pid_t pid, int cpu, int leader_fd,
			    unsigned long flags)
{
	int fd = sys_perf_event_open(attr, pid, cpu, leader_fd, flags);
	if (fd >= 0 || errno != EINVAL || !attr->freq)
		return fd;
	attr->sample_freq = MIN(attr->sample_freq, kernel_max_frequency());
	return sys_perf_event_open(attr, pid, cpu, leader_fd, flags);
}

/*
 * A core PMU answers ENOENT for a CPU of another kind. That is surer than its list of CPUs, which
 * on Intel leaves out those that are offline.
 */
int event_open(const struct event_spec *spec, struct perf_event_attr attr, pid_t pid, int cpu,
	       int leader_fd, unsigned long flags)
{
	if (spec->encodings->len == 0)
		return open_within_rate(&attr, pid, cpu, leader_fd, flags);
	for (unsigned i = 0; i < spec->encodings->len; i++) {
		event_encoding_apply(&g_array_index(spec->encodings, struct event_encoding, i),
				     &attr);
		int fd = open_within_rate(&attr, pid, cpu, leader_fd, flags);
		if (fd >= 0 || errno != ENOENT)
			return fd;
	}
	errno = NOT_ON_THIS_CORE;
	return -1;
}

/* AMD answers ENOENT for a precise event that IBS does not have. */
static bool may_be_about_attr(int errnum)
{
	return errnum == EINVAL || errnum == EOPNOTSUPP || errnum == ENOENT ||
	       errnum == NOT_ON_THIS_CORE;
}

/* Precision is worth more than exclude_guest, which AMD's IBS refuses. Changes spec's attr. */
static int open_with_fallback(struct event_spec *spec, int cpu, int leader_fd)
{
	struct perf_event_attr *attr = &spec->attr;
	bool exclude_guest = attr->exclude_guest;
	for (;;) {
		int fd = event_open(spec, event_open_attr(spec, leader_fd < 0),
				    attr->inherit ? 0 : -1, cpu, leader_fd, 0);
		if (fd >= 0 || !may_be_about_attr(errno))
			return fd;
		if (attr->exclude_guest) {
			attr->exclude_guest = false;
		} else if (spec->most_precise && attr->precise_ip) {
			attr->precise_ip--;
			attr->exclude_guest = exclude_guest;
		} else {
			return fd;
		}
	}
}

/* Returns 0 or an errno. */
static int try_members(GPtrArray *specs, int cpu, unsigned most_precision)
{
	g_autofree int *fds = g_new(int, specs->len);
	unsigned opened = 0;
	int errnum = 0;
	for (; opened < specs->len && !errnum; opened++) {
		struct event_spec *spec = specs->pdata[opened];
		if (spec->most_precise && spec->attr.precise_ip > most_precision)
			spec->attr.precise_ip = most_precision;
		fds[opened] = open_with_fallback(spec, cpu, opened ? fds[0] : -1);
		errnum = fds[opened] < 0 ? errno : 0;
	}
	while (opened--)
		fd_close(fds[opened]);
	return errnum;
}

/* A precise leader can be why a member is refused: IBS shares no group with the core's PMU. */
static int try_group(GPtrArray *specs, int cpu)
{
	g_autofree struct perf_event_attr *before = g_new(struct perf_event_attr, specs->len);
	for (unsigned i = 0; i < specs->len; i++)
		before[i] = ((struct event_spec *)specs->pdata[i])->attr;
	for (unsigned precision = PRECISION_MAX;; precision--) {
		int errnum = try_members(specs, cpu, precision);
		/* The last attempt stays, so that the refusal comes again with its true cause. */
		if (!may_be_about_attr(errnum) || (precision == 0 && errnum != NOT_ON_THIS_CORE))
			return errnum;
		for (unsigned i = 0; i < specs->len; i++)
			((struct event_spec *)specs->pdata[i])->attr = before[i];
		if (precision == 0)
			return errnum;
	}
}

struct error *event_open_negotiate(GPtrArray *specs)
{
	if (!event_specs_need_pmu(specs))
		return NULL;
	const struct event_spec *leader = specs->pdata[0];
	g_autoptr(GPtrArray) cores = pmu_list_cores(PMU_ROOT);
	if (leader->cpus && leader->cpus->len)
		try_group(specs, g_array_index(leader->cpus, int, 0));
	else if (cores->len == 0)
		try_group(specs, sched_getcpu());
	if (leader->cpus || cores->len == 0)
		return NULL;

	g_autoptr(GString) lacking = g_string_new(NULL);
	bool counted = false;
	for (unsigned i = 0; i < cores->len; i++) {
		const struct core_pmu *core = cores->pdata[i];
		if (core->cpus->len == 0)
			continue;
		if (try_group(specs, g_array_index(core->cpus, int, 0)) == NOT_ON_THIS_CORE)
			g_string_append_printf(lacking, "%s%s", lacking->len ? ", " : "",
					       core->name);
		else
			counted = true;
	}
	const char *what = specs->len > 1 ? "the group of" : "the event";
	if (!counted)
		return error_new(ERROR_FAILED,
				 "%s %s is not supported: no kind of core (%s) can count it", what,
				 leader->name, lacking->str);
	if (lacking->len)
		log_warning("%s %s is not counted on the cores of %s", what, leader->name,
			    lacking->str);
	return NULL;
}
