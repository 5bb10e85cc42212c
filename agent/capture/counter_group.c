#include "agent/capture/counter_group.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "agent/events/filter.h"
#include "agent/events/kernel_support.h"
#include "agent/events/open.h"
#include "agent/events/probe_spec.h"
#include "shared/files.h"

enum {
	/* A member is refused if its thread forked just after the leader was opened. */
	GROUP_ATTEMPTS = 4,
};

static void close_counter(void *counter)
{
	close(((struct open_counter *)counter)->fd);
}

CounterGroup *counter_group_new(GPtrArray *specs)
{
	CounterGroup *group = g_rc_box_new0(CounterGroup);
	group->specs = g_ptr_array_ref(specs);
	group->counters = g_array_new(false, false, sizeof(struct open_counter));
	g_array_set_clear_func(group->counters, close_counter);
	return group;
}

CounterGroup *counter_group_ref(CounterGroup *group)
{
	return g_rc_box_acquire(group);
}

static void clear_group(void *data)
{
	CounterGroup *group = data;
	g_array_unref(group->counters);
	g_ptr_array_unref(group->specs);
}

void counter_group_unref(CounterGroup *group)
{
	g_rc_box_release_full(group, clear_group);
}

static int open_in_scope(const struct event_spec *spec, const struct counter_scope *scope,
			 int leader_fd)
{
	bool leads = leader_fd < 0, cgroup = scope->cgroup_fd >= 0;
	struct perf_event_attr attr = event_open_attr(spec, leads);
	attr.enable_on_exec = leads && scope->at_exec;
	return event_open(spec, attr, cgroup ? scope->cgroup_fd : scope->tid, scope->ring->cpu,
			  leader_fd, cgroup ? PERF_FLAG_PID_CGROUP : 0);
}

/*
 * Every chunk lists every id. To keep that list short, a reattached counter takes the id of the
 * first counter of its event on the same ring.
 */
static uint64_t listed_id(const CounterGroup *group, const struct open_counter *counter)
{
	if (!counter->reattached)
		return counter->own_id;
	for (unsigned i = 0; i < group->counters->len; i++) {
		const struct open_counter *other =
			&g_array_index(group->counters, struct open_counter, i);
		if (other->member == counter->member &&
		    other->identity.idx == counter->identity.idx)
			return other->identity.id;
	}
	return counter->own_id;
}

/* A tracepoint has its program already: see kernel_walk.c. */
static bool set_program(int fd, const struct perf_event_attr *attr,
			const struct counter_scope *scope)
{
	bool walks = attr_walks_stacks(attr) && attr->type != PERF_TYPE_TRACEPOINT;
	int program_fd = walks ? scope->walker_fd : scope->filter_fd;
	return program_fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd) == 0;
}

/* A probe's counter is where its program writes, and has no program itself. */
static bool connect_probe(int fd, const struct probe_spec *probe, const struct counter_scope *scope)
{
	return probe->outputs_fd < 0 ||
	       bpf_map_update_elem(probe->outputs_fd, &scope->ring->cpu, &fd, BPF_ANY) == 0;
}

/* Returns 0 or an errno. */
static int open_member(CounterGroup *group, unsigned member, const struct counter_scope *scope,
		       int *leader_fd)
{
	const struct event_spec *spec = group->specs->pdata[member];
	struct open_counter counter = {
		.identity = { .idx = scope->ring_index,
			      .cpu = scope->ring->cpu,
			      .tid = scope->tid },
		.fd = open_in_scope(spec, scope, *leader_fd),
		.member = member,
		.reattached = scope->reattached,
	};
	if (counter.fd < 0)
		return errno;
	if (member == 0)
		*leader_fd = counter.fd;
	bool connected = ioctl(counter.fd, PERF_EVENT_IOC_ID, &counter.own_id) == 0 &&
			 event_filter_apply(spec, counter.fd) &&
			 (spec->probe ? connect_probe(counter.fd, spec->probe, scope)
				      : set_program(counter.fd, &spec->attr, scope)) &&
			 ioctl(counter.fd, PERF_EVENT_IOC_SET_OUTPUT, scope->ring->fd) == 0;
	int errnum = connected ? 0 : errno;
	counter.identity.id = listed_id(group, &counter);
	g_array_append_val(group->counters, counter);
	return errnum;
}

static int open_members(CounterGroup *group, const struct counter_scope *scope, unsigned *failed)
{
	unsigned before = group->counters->len;
	int leader_fd = -1;
	for (*failed = 0; *failed < group->specs->len; ++*failed) {
		int errnum = open_member(group, *failed, scope, &leader_fd);
		if (errnum) {
			g_array_set_size(group->counters, before);
			return errnum;
		}
	}
	if (!scope->at_exec)
		ioctl(leader_fd, PERF_EVENT_IOC_ENABLE, 0);
	return 0;
}

static bool may_trace(pid_t tid)
{
	struct perf_event_attr attr = dummy_attr();
	g_auto(Fd) fd = sys_perf_event_open(&attr, tid, -1, -1, 0);
	return fd >= 0;
}

static struct error *denied(const struct event_spec *spec, const struct counter_scope *scope)
{
	if (scope->tid > 0 && !may_trace(scope->tid))
		return error_new(
			ERROR_DENIED,
			"recording process %d is not permitted: run as its user, as root or "
			"with CAP_PERFMON",
			scope->tid);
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
				const struct counter_scope *scope)
{
	uint32_t type = spec->attr.type;
	if (scope->cgroup_fd >= 0 &&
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

/* Says why the kernel refused a counter, and what to do about it. */
static struct error *open_error(int errnum, const struct event_spec *spec, bool group_member,
				const struct counter_scope *scope)
{
	if (errnum == EACCES || errnum == EPERM)
		return denied(spec, scope);
	if (errnum == FILTER_REFUSED)
		return event_filter_error(spec);
	if (errnum == EMFILE)
		return out_of_descriptors(spec);
	return error_new(ERROR_FAILED, "the event %s is not supported: %s (perf_event_open: %s)",
			 spec->name, likely_cause(errnum, spec, group_member, scope),
			 g_strerror(errnum));
}

struct error *counter_group_descriptor_error(const CounterGroup *group)
{
	return out_of_descriptors(counter_group_leader(group));
}

struct error *counter_group_open(CounterGroup *group, const struct counter_scope *scope)
{
	for (unsigned i = 0; i < group->specs->len; i++)
		if (group->closed ||
		    !event_spec_counts_on(group->specs->pdata[i], scope->ring->cpu))
			return NULL;

	unsigned failed;
	int errnum = open_members(group, scope, &failed);
	for (int i = 1; i < GROUP_ATTEMPTS && errnum == EINVAL && failed > 0; i++)
		errnum = open_members(group, scope, &failed);
	if (!errnum || errnum == NOT_ON_THIS_CORE || errnum == (scope->tid < 0 ? ENODEV : ESRCH))
		return NULL;
	return open_error(errnum, group->specs->pdata[failed], failed > 0, scope);
}

void counter_group_close_ring(CounterGroup *group, unsigned ring_index)
{
	for (unsigned i = group->counters->len; i-- > 0;)
		if (g_array_index(group->counters, struct open_counter, i).identity.idx ==
		    ring_index)
			g_array_remove_index(group->counters, i);
}

void counter_group_close_ended(CounterGroup *group, uint64_t time)
{
	for (unsigned i = group->counters->len; i-- > 0;) {
		uint64_t ended_at = g_array_index(group->counters, struct open_counter, i).ended_at;
		if (ended_at && ended_at <= time)
			g_array_remove_index(group->counters, i);
	}
}

static void ioctl_leaders(CounterGroup *group, unsigned long request, unsigned long flags)
{
	for (unsigned i = 0; i < group->counters->len; i++) {
		const struct open_counter *counter =
			&g_array_index(group->counters, struct open_counter, i);
		if (counter->member == 0)
			ioctl(counter->fd, request, flags);
	}
}

void counter_group_enable(CounterGroup *group)
{
	ioctl_leaders(group, PERF_EVENT_IOC_ENABLE, 0);
}

void counter_group_disable(CounterGroup *group)
{
	ioctl_leaders(group, PERF_EVENT_IOC_DISABLE, 0);
}

void counter_group_close(CounterGroup *group)
{
	counter_group_disable(group);
	g_array_set_size(group->counters, 0);
	group->closed = true;
}

void counter_group_reset(CounterGroup *group)
{
	ioctl_leaders(group, PERF_EVENT_IOC_RESET, PERF_IOC_FLAG_GROUP);
}

/*
 * Alone, a counter gives its value, its two times, its id and perhaps its loss. A group gives
 * its size and the two times, and then the other three for each member.
 */
bool counter_group_read(const CounterGroup *group, const struct open_counter *counter,
			struct counter_reading *reading)
{
	uint64_t format = counter_group_leader(group)->attr.read_format;
	bool as_one = format & PERF_FORMAT_GROUP, has_lost = format & PERF_FORMAT_LOST;
	size_t stride = 2 + (size_t)has_lost;
	size_t words = as_one ? 3 + stride * group->specs->len : 2 + stride;
	g_autofree uint64_t *values = g_new0(uint64_t, words);
	if (read(counter->fd, values, words * sizeof(*values)) <= 0)
		return false;

	size_t own = as_one ? 3 + stride * counter->member : 0;
	*reading = (struct counter_reading){ values[own], values[1], values[2] };
	if (has_lost)
		reading->lost = values[as_one ? own + 2 : 4];
	return true;
}

bool counter_group_hides_loss(const CounterGroup *group)
{
	const struct perf_event_attr *attr = &counter_group_leader(group)->attr;
	return attr->inherit && attr->read_format & PERF_FORMAT_GROUP;
}
