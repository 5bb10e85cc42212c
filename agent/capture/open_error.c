#include "agent/capture/open_error.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "agent/capture/kernel_support.h"
#include "shared/files.h"

static bool may_trace(pid_t tid)
{
	struct perf_event_attr attr = dummy_attr();
	g_auto(Fd) fd = perf_open(&attr, tid, -1, -1, 0);
	return fd >= 0;
}

static struct error *denied(const struct event_spec *spec, const struct site *site)
{
	if (site->tid > 0 && !may_trace(site->tid))
		return error_new(
			ERROR_DENIED,
			"recording process %d is not permitted: run as its user, as root or "
			"with CAP_PERFMON",
			site->tid);
	g_autofree char *advice =
		permission_advice(spec->attr.type == PERF_TYPE_TRACEPOINT ? PERMIT_TRACEPOINT_DATA
									  : PERMIT_KERNEL_SAMPLES);
	return error_new(ERROR_DENIED, "the event %s is not permitted: %s", spec->name, advice);
}

static struct error *out_of_descriptors(const struct event_spec *spec)
{
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	return error_new(ERROR_LIMIT,
			 "too many open files for the event %s: each event takes a descriptor for "
			 "every CPU and thread, and the limit is %" PRIu64 "; raise it (ulimit -n, "
			 "LimitNOFILE=), or record fewer events, or a cgroup",
			 spec->name, (uint64_t)limit.rlim_cur);
}

static bool has_pmu(void)
{
	struct kernel_support support;
	g_autoptr(Error) err = kernel_support_probe(&support);
	return !err && support.cycles;
}

static const char *likely_cause(int errnum, const struct event_spec *spec, bool group_member,
				const struct site *site)
{
	uint32_t type = spec->attr.type;
	if (site->cgroup_fd >= 0 &&
	    (errnum == EBADF || (errnum == ENOENT && type == PERF_TYPE_SOFTWARE)))
		return "the cgroup is gone, or not in the hierarchy that has the perf_event controller";
	/* AMD answers ENOENT for a precise event that IBS does not have. */
	if (spec->attr.precise_ip && !spec->most_precise &&
	    (errnum == EINVAL || errnum == EOPNOTSUPP || (errnum == ENOENT && has_pmu())))
		return "its PMU may lack this precision; try :P, or no :p";
	if (errnum == ENOENT &&
	    (type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW))
		return "this machine has no hardware counter for it (most virtual machines have "
		       "none); try -e cpu-clock";
	if (errnum == EBUSY)
		return "another program has the PMU to itself";
	if (errnum != EINVAL && errnum != EOPNOTSUPP)
		return "the kernel refuses it";
	if (group_member)
		return "the PMU may not fit the whole group; try it outside the braces";
	return "its PMU may count but not sample, or not with these terms and modifiers";
}

struct error *open_error(int errnum, const struct event_spec *spec, bool group_member,
			 const struct site *site)
{
	if (errnum == EACCES || errnum == EPERM)
		return denied(spec, site);
	if (errnum == EMFILE)
		return out_of_descriptors(spec);
	return error_new(ERROR_FAILED, "the event %s is not supported: %s (perf_event_open: %s)",
			 spec->name, likely_cause(errnum, spec, group_member, site),
			 g_strerror(errnum));
}
