#include "agent/capture/counters.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>

#include "agent/capture/open_error.h"
#include "agent/capture/procfs.h"
#include "agent/delivery/host_clock.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	/* How often to look for threads that were started by one that had no counters yet. */
	ATTACH_ROUNDS = 5,
	/* What the spool, the uploads and the symbols need of the limit. */
	SPARE_DESCRIPTORS = 16,
	DESCRIBED_EVENTS_MAX = 8,
};

struct alias {
	uint64_t own_id, listed_id;
};

/* A group read stays behind: its running counts would be new to the next stream. */
static CounterGroup *find_equal_group(const Counters *previous, const GPtrArray *specs)
{
	for (unsigned i = 0; previous && i < previous->groups->len; i++) {
		CounterGroup *group = previous->groups->pdata[i];
		if (event_specs_equal(group->specs, specs) &&
		    !(counter_group_leader(group)->attr.sample_type & PERF_SAMPLE_READ))
			return group;
	}
	return NULL;
}

static struct error *list_events(Counters *counters, const GPtrArray *specs)
{
	for (unsigned i = 0; i < specs->len; i++) {
		const struct event_spec *spec = specs->pdata[i];
		if (spec->role == ROLE_DOORBELL)
			continue;
		struct event *event;
		TRY(event_table_add(counters->events, &spec->attr, spec->name, &event));
		event->internal = spec->role == ROLE_SIDEBAND;
		if (spec->tracepoint.system)
			event_set_tracepoint(event, &spec->tracepoint);
		if (spec->role == ROLE_OFFCPU_SWITCH)
			counters->offcpu_switch = event;
	}
	return NULL;
}

struct error *counters_new(GPtrArray *plan, const Target *target, const Buffers *buffers,
			   const Counters *previous, Counters **counters)
{
	g_autoptr(Counters) made = g_new0(Counters, 1);
	made->groups = g_ptr_array_new_with_free_func((GDestroyNotify)counter_group_unref);
	made->fresh = g_ptr_array_new();
	made->events = event_table_new();
	made->aliases = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	made->target = target;
	made->buffers = buffers;
	made->overlapping = previous && previous->overlapping;
	for (unsigned i = 0; i < plan->len; i++) {
		CounterGroup *kept = find_equal_group(previous, plan->pdata[i]);
		CounterGroup *group =
			kept ? counter_group_ref(kept) : counter_group_new(plan->pdata[i]);
		g_ptr_array_add(made->groups, group);
		/* The agent's own come last in the plan, but must count before any sample. */
		if (!kept)
			g_ptr_array_insert(
				made->fresh,
				counter_group_leader(group)->role == ROLE_SIDEBAND ? 0 : -1, group);
		TRY(list_events(made, plan->pdata[i]));
	}
	*counters = g_steal_pointer(&made);
	return NULL;
}

void counters_free(Counters *counters)
{
	if (!counters)
		return;
	g_ptr_array_unref(counters->fresh);
	g_ptr_array_unref(counters->groups);
	event_table_free(counters->events);
	g_hash_table_unref(counters->aliases);
	g_free(counters);
}

static struct error *list_counters(Counters *counters)
{
	unsigned first_event = 0;
	g_hash_table_remove_all(counters->aliases);
	for (unsigned i = 0; i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		if (counter_group_leader(group)->role == ROLE_DOORBELL)
			continue;
		for (unsigned j = 0; j < group->counters->len; j++) {
			const struct open_counter *counter =
				&g_array_index(group->counters, struct open_counter, j);
			struct event *event =
				event_table_at(counters->events, first_event + counter->member);
			struct alias alias = { counter->own_id, counter->identity.id };
			if (alias.own_id != alias.listed_id)
				g_hash_table_add(counters->aliases,
						 g_memdup2(&alias, sizeof(alias)));
			else
				TRY(event_table_add_counter(counters->events, event,
							    counter->identity));
		}
		first_event += group->specs->len;
	}
	return NULL;
}

static struct error *check_spare_descriptors(const Counters *counters)
{
	int fds[SPARE_DESCRIPTORS], count = 0;
	int source = drain_ready_fd(counters->buffers->drain);
	while (count < SPARE_DESCRIPTORS && (fds[count] = fcntl(source, F_DUPFD_CLOEXEC, 0)) >= 0)
		count++;
	for (int i = 0; i < count; i++)
		close(fds[i]);
	if (count == SPARE_DESCRIPTORS)
		return NULL;
	return open_error(EMFILE, counter_group_leader(counters->groups->pdata[0]), false, NULL);
}

static struct error *finish_attaching(Counters *counters)
{
	TRY(check_spare_descriptors(counters));
	TRY(list_counters(counters));
	for (unsigned i = 0; i < event_table_count(counters->events); i++) {
		const struct event *event = event_table_at(counters->events, i);
		if (event->counters->len == 0)
			return error_new(
				ERROR_NOT_FOUND,
				"nothing is left to record %s on: its processes have ended, "
				"or no CPU that is online counts it",
				event->name);
	}
	return NULL;
}

/* A group that is inherited follows tasks, and any other takes whole CPUs. */
static bool follows_tasks(const CounterGroup *group)
{
	return counter_group_leader(group)->attr.inherit;
}

static struct error *open_site(Counters *counters, GPtrArray *groups, struct site site,
			       bool with_doorbell)
{
	const Target *target = counters->target;
	site.cgroup_fd = target->cgroup_fd;
	site.filter_fd =
		target->filter && site.tid < 0 ? task_filter_program_fd(target->filter) : -1;
	for (unsigned i = 0; i < groups->len; i++) {
		CounterGroup *group = groups->pdata[i];
		bool doorbell = counter_group_leader(group)->role == ROLE_DOORBELL;
		const GArray *rings =
			doorbell ? counters->buffers->doorbells : counters->buffers->rings;
		if (follows_tasks(group) != (site.tid >= 0) ||
		    (doorbell && (!with_doorbell || rings->len == 0)))
			continue;
		site.ring = &g_array_index(rings, struct ring, site.ring_index);
		TRY(counter_group_open(group, &site));
	}
	return NULL;
}

static struct error *open_on_every_cpu(Counters *counters, GPtrArray *groups, struct site site,
				       bool with_doorbell)
{
	for (; site.ring_index < counters->buffers->rings->len; site.ring_index++)
		TRY(open_site(counters, groups, site, with_doorbell));
	return NULL;
}

struct error *counters_attach_cpus(Counters *counters)
{
	/* A child that was forked just as its parent's group was enabled may have missed that. */
	for (unsigned i = 0; i < counters->fresh->len; i++)
		counter_group_enable(counters->fresh->pdata[i]);
	TRY(open_on_every_cpu(counters, counters->fresh, (struct site){ .tid = -1 }, true));
	return finish_attaching(counters);
}

struct error *counters_attach_at_exec(Counters *counters, pid_t pid)
{
	struct site site = { .tid = pid, .at_exec = true };
	TRY(open_on_every_cpu(counters, counters->fresh, site, true));
	TRY(open_on_every_cpu(counters, counters->fresh, (struct site){ .tid = -1 }, true));
	return finish_attaching(counters);
}

bool counters_need_threads(const Counters *counters)
{
	for (unsigned i = 0; i < counters->fresh->len; i++)
		if (follows_tasks(counters->fresh->pdata[i]))
			return true;
	return false;
}

/* The doorbell is only a hint, and not worth a descriptor for each thread. */
struct error *counters_attach_thread(Counters *counters, pid_t pid, pid_t tid)
{
	return open_on_every_cpu(counters, counters->fresh, (struct site){ .tid = tid },
				 tid == pid);
}

static struct error *attach_new_threads(Counters *counters, GPtrArray *groups, struct site site,
					pid_t pid, GHashTable *attached)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_threads(pid, tids);
	for (unsigned i = 0; i < tids->len; i++) {
		site.tid = g_array_index(tids, pid_t, i);
		if (g_hash_table_add(attached, GINT_TO_POINTER(site.tid)))
			TRY(open_on_every_cpu(counters, groups, site, site.tid == pid));
	}
	return NULL;
}

/*
 * A thread that is started meanwhile inherits all, some or none of the counters, and nothing tells
 * which. So it gets its own, and the stream drops the duplicates.
 */
static struct error *attach_running(Counters *counters, GPtrArray *groups, struct site site,
				    const GArray *processes)
{
	g_autoptr(GHashTable) attached = g_hash_table_new(NULL, NULL);
	for (int round = 0; round < ATTACH_ROUNDS; round++) {
		unsigned before = g_hash_table_size(attached);
		g_autoptr(GArray) pids = g_array_copy((GArray *)processes);
		if (round > 0)
			target_add_descendants(counters->target, pids);
		for (unsigned i = 0; i < pids->len; i++)
			TRY(attach_new_threads(counters, groups, site,
					       g_array_index(pids, pid_t, i), attached));
		if (g_hash_table_size(attached) == before)
			break;
		counters->overlapping |= round > 0;
	}
	return NULL;
}

struct error *counters_attach_processes(Counters *counters)
{
	TRY(attach_running(counters, counters->fresh, (struct site){ 0 }, counters->target->pids));
	return counters_attach_cpus(counters);
}

struct error *counters_adopt(Counters *counters, const GArray *pids)
{
	/* The side-band group first, so that a program that is starting shows its libraries. */
	g_autoptr(GPtrArray) groups = g_ptr_array_new();
	g_ptr_array_add(groups, counters_sideband(counters));
	for (unsigned i = 0; i < counters->groups->len; i++)
		if (counters->groups->pdata[i] != groups->pdata[0])
			g_ptr_array_add(groups, counters->groups->pdata[i]);

	counters->overlapping = true;
	g_autoptr(Error) err =
		attach_running(counters, groups, (struct site){ .adopted = true }, pids);
	TRY(list_counters(counters));
	return g_steal_pointer(&err);
}

/* A descriptor hangs up once its task and all that inherited from it have ended. */
unsigned counters_count_ended(Counters *counters, uint64_t time)
{
	unsigned ended = 0;
	for (unsigned i = 0; counters->overlapping && i < counters->groups->len; i++) {
		const GArray *list = ((CounterGroup *)counters->groups->pdata[i])->counters;
		for (unsigned j = 0; j < list->len; j++) {
			struct open_counter *counter = &g_array_index(list, struct open_counter, j);
			struct pollfd end = { counter->fd };
			if (counter->adopted && !counter->ended_at && poll(&end, 1, 0) > 0)
				counter->ended_at = host_clock_now();
			ended += counter->ended_at && counter->ended_at <= time;
		}
	}
	return ended;
}

struct error *counters_close_ended(Counters *counters, uint64_t time)
{
	for (unsigned i = 0; i < counters->groups->len; i++)
		counter_group_close_ended(counters->groups->pdata[i], time);
	return list_counters(counters);
}

const struct event *counters_find_event(const Counters *counters, uint64_t *id)
{
	const struct event *event = event_table_find(counters->events, *id);
	const struct alias *alias = event ? NULL : g_hash_table_lookup(counters->aliases, id);
	if (!alias)
		return event;
	*id = alias->listed_id;
	return event_table_find(counters->events, *id);
}

/* The agent's own two groups end the plan. */
CounterGroup *counters_sideband(const Counters *counters)
{
	return counters->groups->pdata[counters->groups->len - 2];
}

struct error *counters_reopen_cpu(Counters *counters, unsigned ring_index)
{
	for (unsigned i = 0; i < counters->groups->len; i++)
		if (!follows_tasks(counters->groups->pdata[i]))
			counter_group_close_ring(counters->groups->pdata[i], ring_index);
	struct error *err = open_site(counters, counters->groups,
				      (struct site){ .tid = -1, .ring_index = ring_index }, true);
	log_as_warning(err);
	return list_counters(counters);
}

void counters_reset_reads(Counters *counters)
{
	for (unsigned i = 0; i < counters->groups->len; i++) {
		CounterGroup *group = counters->groups->pdata[i];
		if (counter_group_leader(group)->attr.sample_type & PERF_SAMPLE_READ)
			counter_group_reset(group);
	}
}

void counters_disable(Counters *counters, const Counters *successor)
{
	for (unsigned i = 0; i < counters->groups->len; i++) {
		CounterGroup *group = counters->groups->pdata[i];
		if (!successor || !g_ptr_array_find(successor->groups, group, NULL))
			counter_group_disable(group);
	}
}

char *counters_describe(const Counters *counters)
{
	GString *text = g_string_new(NULL);
	unsigned count = event_table_count(counters->events) - 1; /* the last is the agent's own */
	for (unsigned i = 0; i < MIN(count, DESCRIBED_EVENTS_MAX); i++) {
		const struct event *event = event_table_at(counters->events, i);
		g_string_append_printf(
			text,
			event->attr.freq ? "%s%s at %" PRIu64 " Hz" : "%s%s with period %" PRIu64,
			i ? ", " : "", event->name, (uint64_t)event->attr.sample_period);
	}
	if (count > DESCRIBED_EVENTS_MAX)
		g_string_append_printf(text, " and %u more events", count - DESCRIBED_EVENTS_MAX);
	return g_string_free(text, false);
}

bool counters_hide_loss(const Counters *counters)
{
	for (unsigned i = 0; i < counters->groups->len; i++)
		if (counter_group_hides_loss(counters->groups->pdata[i]))
			return true;
	return false;
}
