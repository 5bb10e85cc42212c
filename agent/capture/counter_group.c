#include "agent/capture/counter_group.h"

#include <errno.h>
#include <sys/ioctl.h>

#include "agent/capture/counter_open.h"
#include "agent/capture/open_error.h"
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

static int open_at_site(const struct event_spec *spec, const struct site *site, int leader_fd)
{
	bool leads = leader_fd < 0, cgroup = site->cgroup_fd >= 0;
	struct perf_event_attr attr = counter_attr(spec, leads);
	attr.enable_on_exec = leads && site->at_exec;
	return counter_open(spec, attr, cgroup ? site->cgroup_fd : site->tid, site->ring->cpu,
			    leader_fd, cgroup ? PERF_FLAG_PID_CGROUP : 0);
}

/* Every chunk lists every id, so an adopted counter goes by its first sibling's on the ring. */
static uint64_t listed_id(const CounterGroup *group, const struct open_counter *counter)
{
	if (!counter->adopted)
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

/* Returns 0 or an errno. */
static int open_member(CounterGroup *group, unsigned member, const struct site *site,
		       int *leader_fd)
{
	const struct event_spec *spec = group->specs->pdata[member];
	struct open_counter counter = {
		.identity = { .idx = site->ring_index, .cpu = site->ring->cpu, .tid = site->tid },
		.fd = open_at_site(spec, site, *leader_fd),
		.member = member,
		.adopted = site->adopted,
	};
	if (counter.fd < 0)
		return errno;
	if (member == 0)
		*leader_fd = counter.fd;
	bool connected = ioctl(counter.fd, PERF_EVENT_IOC_ID, &counter.own_id) == 0 &&
			 (site->filter_fd < 0 ||
			  ioctl(counter.fd, PERF_EVENT_IOC_SET_BPF, site->filter_fd) == 0) &&
			 ioctl(counter.fd, PERF_EVENT_IOC_SET_OUTPUT, site->ring->fd) == 0;
	int errnum = connected ? 0 : errno;
	counter.identity.id = listed_id(group, &counter);
	g_array_append_val(group->counters, counter);
	return errnum;
}

static int open_members(CounterGroup *group, const struct site *site, unsigned *failed)
{
	unsigned before = group->counters->len;
	int leader_fd = -1;
	for (*failed = 0; *failed < group->specs->len; ++*failed) {
		int errnum = open_member(group, *failed, site, &leader_fd);
		if (errnum) {
			g_array_set_size(group->counters, before);
			return errnum;
		}
	}
	if (!site->at_exec)
		ioctl(leader_fd, PERF_EVENT_IOC_ENABLE, 0);
	return 0;
}

struct error *counter_group_open(CounterGroup *group, const struct site *site)
{
	for (unsigned i = 0; i < group->specs->len; i++)
		if (!event_spec_counts_on(group->specs->pdata[i], site->ring->cpu))
			return NULL;

	unsigned failed;
	int errnum = open_members(group, site, &failed);
	for (int i = 1; i < GROUP_ATTEMPTS && errnum == EINVAL && failed > 0; i++)
		errnum = open_members(group, site, &failed);
	if (!errnum || errnum == NOT_ON_THIS_CORE || errnum == (site->tid < 0 ? ENODEV : ESRCH))
		return NULL;
	return open_error(errnum, group->specs->pdata[failed], failed > 0, site);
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

static void tell_leaders(CounterGroup *group, unsigned long request, unsigned long flags)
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
	tell_leaders(group, PERF_EVENT_IOC_ENABLE, 0);
}

void counter_group_disable(CounterGroup *group)
{
	tell_leaders(group, PERF_EVENT_IOC_DISABLE, 0);
}

void counter_group_reset(CounterGroup *group)
{
	tell_leaders(group, PERF_EVENT_IOC_RESET, PERF_IOC_FLAG_GROUP);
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
