#include "agent/capture/counters.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>

#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "agent/pipeline/normal_form.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	/* How often to look for threads that were started by one that had no counters yet. */
	ATTACH_ROUNDS = 5,
	/* The descriptors that must stay free for the spool, the uploads and the symbols. */
	SPARE_DESCRIPTORS = 16,
	DESCRIBED_EVENTS_MAX = 8,
};

struct id_pair {
	uint64_t own_id, listed_id;
};

/* A group read is not taken over, since the next stream would take its totals for increments. */
static CounterGroup *find_equal_group(const Counters *previous, const GPtrArray *specs)
{
	for (unsigned i = 0; previous && i < previous->groups->len; i++) {
		CounterGroup *group = previous->groups->pdata[i];
		if (!group->closed && event_specs_equal(group->specs, specs) &&
		    !(counter_group_leader(group)->attr.sample_type & PERF_SAMPLE_READ))
			return group;
	}
	return NULL;
}

static struct error *list_events(Counters *counters, const GPtrArray *specs)
{
	for (unsigned i = 0; i < specs->len; i++) {
		const struct event_spec *spec = specs->pdata[i];
		if (spec->role == ROLE_WAKEUP || spec->role == ROLE_WAIT_RECORDS)
			continue;
		struct event *event;
		TRY(event_table_add(counters->events, &spec->attr, spec->name, &event));
		event->internal = spec->role == ROLE_SIDEBAND;
		event->filter = g_strdup(spec->filter);
		if (spec->tracepoint.system)
			event_set_tracepoint(event, &spec->tracepoint);
		if (spec->role == ROLE_OFFCPU_SWITCH)
			counters->offcpu_switch = event;
		if (spec->role == ROLE_WAITS)
			counters->kernel_waits = event;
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
	made->listed_ids = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	made->target = target;
	made->buffers = buffers;
	made->overlapping = previous && previous->overlapping;
	for (unsigned i = 0; i < plan->len; i++) {
		CounterGroup *kept = find_equal_group(previous, plan->pdata[i]);
		CounterGroup *group =
			kept ? counter_group_ref(kept) : counter_group_new(plan->pdata[i]);
		g_ptr_array_add(made->groups, group);
		/* The side-band group comes late in the plan, but must count before any sample. */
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
	g_hash_table_unref(counters->listed_ids);
	g_free(counters);
}

/* What these counters lose is lost to offcpu-time. */
static void list_as_waits(Counters *counters, const CounterGroup *group)
{
	for (unsigned i = 0; counters->kernel_waits->counters->len && i < group->counters->len;
	     i++) {
		struct id_pair id_pair = {
			g_array_index(group->counters, struct open_counter, i).own_id,
			event_first_id(counters->kernel_waits)
		};
		g_hash_table_add(counters->listed_ids, g_memdup2(&id_pair, sizeof(id_pair)));
	}
}

static struct error *list_counters(Counters *counters)
{
	unsigned first_event = 0;
	g_hash_table_remove_all(counters->listed_ids);
	for (unsigned i = 0; i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		enum event_role role = counter_group_leader(group)->role;
		if (role == ROLE_WAIT_RECORDS)
			list_as_waits(counters, group);
		if (role == ROLE_WAKEUP || role == ROLE_WAIT_RECORDS)
			continue;
		for (unsigned j = 0; j < group->counters->len; j++) {
			const struct open_counter *counter =
				&g_array_index(group->counters, struct open_counter, j);
			struct event *event =
				event_table_at(counters->events, first_event + counter->member);
			struct id_pair id_pair = { counter->own_id, counter->identity.id };
			if (id_pair.own_id != id_pair.listed_id)
				g_hash_table_add(counters->listed_ids,
						 g_memdup2(&id_pair, sizeof(id_pair)));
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
	return counter_group_descriptor_error(counters->groups->pdata[0]);
}

/* A group that is inherited follows tasks, and any other takes whole CPUs. */
static bool follows_tasks(const CounterGroup *group)
{
	return counter_group_leader(group)->attr.inherit;
}

static struct error *open_in_scope(Counters *counters, GPtrArray *groups,
				   struct counter_scope scope, bool with_wakeup)
{
	const Target *target = counters->target;
	scope.cgroup_fd = target->cgroup_fd;
	scope.filter_fd =
		target->filter && scope.tid < 0 ? task_filter_program_fd(target->filter) : -1;
	const WalkOutputs *outputs = counters->buffers->walk_outputs;
	enum entry_program entry = scope.filter_fd >= 0 ? ENTRY_MARKED : ENTRY_TICK;
	scope.walker_fd =
		outputs ? walk_programs_entry_fd(walk_outputs_programs(outputs), entry) : -1;
	for (unsigned i = 0; i < groups->len; i++) {
		CounterGroup *group = groups->pdata[i];
		bool wakeup = counter_group_leader(group)->role == ROLE_WAKEUP;
		const GArray *rings =
			wakeup ? counters->buffers->wakeup_rings : counters->buffers->rings;
		if (follows_tasks(group) != (scope.tid >= 0) ||
		    (wakeup && (!with_wakeup || rings->len == 0)))
			continue;
		scope.ring = &g_array_index(rings, struct ring, scope.ring_index);
		struct counter_scope own = scope;
		if (role_is_for_waits(counter_group_leader(group)->role))
			own.cgroup_fd = own.filter_fd = own.walker_fd = -1;
		TRY(counter_group_open(group, &own));
	}
	return NULL;
}

static struct error *open_on_every_cpu(Counters *counters, GPtrArray *groups,
				       struct counter_scope scope, bool with_wakeup)
{
	for (; scope.ring_index < counters->buffers->rings->len; scope.ring_index++)
		TRY(open_in_scope(counters, groups, scope, with_wakeup));
	return NULL;
}

static struct error *open_cpus_and_list_ids(Counters *counters)
{
	TRY(open_on_every_cpu(counters, counters->fresh, (struct counter_scope){ .tid = -1 },
			      true));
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

struct error *counters_start(Counters *counters)
{
	/* A child that was forked just as its parent's group was enabled may have missed that. */
	for (unsigned i = 0; i < counters->fresh->len; i++)
		counter_group_enable(counters->fresh->pdata[i]);
	return open_cpus_and_list_ids(counters);
}

struct error *counters_start_at_exec(Counters *counters, pid_t pid)
{
	struct counter_scope scope = { .tid = pid, .at_exec = true };
	TRY(open_on_every_cpu(counters, counters->fresh, scope, true));
	return open_cpus_and_list_ids(counters);
}

bool counters_need_threads(const Counters *counters)
{
	for (unsigned i = 0; i < counters->fresh->len; i++)
		if (follows_tasks(counters->fresh->pdata[i]))
			return true;
	return false;
}

/* A wake-up is only a hint, so only the main thread spends a descriptor on it. */
struct error *counters_attach_thread(Counters *counters, pid_t pid, pid_t tid)
{
	return open_on_every_cpu(counters, counters->fresh, (struct counter_scope){ .tid = tid },
				 tid == pid);
}

static struct error *attach_new_threads(Counters *counters, GPtrArray *groups,
					struct counter_scope scope, pid_t pid, GHashTable *attached)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_threads(pid, tids);
	for (unsigned i = 0; i < tids->len; i++) {
		scope.tid = g_array_index(tids, pid_t, i);
		if (g_hash_table_add(attached, GINT_TO_POINTER(scope.tid)))
			TRY(open_on_every_cpu(counters, groups, scope, scope.tid == pid));
	}
	return NULL;
}

/*
 * A thread that is started meanwhile inherits all, some or none of the counters, and nothing tells
 * which. So it gets its own, and the stream drops the duplicate records.
 */
static struct error *attach_running(Counters *counters, GPtrArray *groups,
				    struct counter_scope scope, const GArray *processes)
{
	g_autoptr(GHashTable) attached = g_hash_table_new(NULL, NULL);
	for (int round = 0; round < ATTACH_ROUNDS; round++) {
		unsigned before = g_hash_table_size(attached);
		g_autoptr(GArray) pids = g_array_copy((GArray *)processes);
		if (round > 0)
			target_add_descendants(counters->target, pids);
		for (unsigned i = 0; i < pids->len; i++)
			TRY(attach_new_threads(counters, groups, scope,
					       g_array_index(pids, pid_t, i), attached));
		if (g_hash_table_size(attached) == before)
			break;
		counters->overlapping |= round > 0;
	}
	return NULL;
}

struct error *counters_attach_processes(Counters *counters)
{
	return attach_running(counters, counters->fresh, (struct counter_scope){ 0 },
			      counters->target->pids);
}

struct error *counters_reattach(Counters *counters, const GArray *pids)
{
	/* The side-band group first, so that a program that is starting shows its libraries. */
	g_autoptr(GPtrArray) groups = g_ptr_array_new();
	g_ptr_array_add(groups, counters_sideband(counters));
	for (unsigned i = 0; i < counters->groups->len; i++)
		if (counters->groups->pdata[i] != groups->pdata[0])
			g_ptr_array_add(groups, counters->groups->pdata[i]);

	counters->overlapping = true;
	g_autoptr(Error) err = attach_running(counters, groups,
					      (struct counter_scope){ .reattached = true }, pids);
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
			if (counter->reattached && !counter->ended_at && poll(&end, 1, 0) > 0)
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
	const struct id_pair *id_pair =
		event ? NULL : g_hash_table_lookup(counters->listed_ids, id);
	if (!id_pair)
		return event;
	*id = id_pair->listed_id;
	return event_table_find(counters->events, *id);
}

/* The side-band group and the wake-up group are the plan's last two. */
CounterGroup *counters_sideband(const Counters *counters)
{
	return counters->groups->pdata[counters->groups->len - 2];
}

struct error *counters_reopen_cpu(Counters *counters, unsigned ring_index)
{
	for (unsigned i = 0; i < counters->groups->len; i++)
		if (!follows_tasks(counters->groups->pdata[i]))
			counter_group_close_ring(counters->groups->pdata[i], ring_index);
	if (counters->buffers->walk_outputs)
		log_as_warning(walk_outputs_reopen(counters->buffers->walk_outputs, ring_index));
	struct error *err =
		open_in_scope(counters, counters->groups,
			      (struct counter_scope){ .tid = -1, .ring_index = ring_index }, true);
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
		if (event == counters->kernel_waits)
			g_string_append_printf(text, ", %s", event->name);
		else
			g_string_append_printf(text,
					       event->attr.freq ? "%s%s at %" PRIu64 " Hz"
								: "%s%s with period %" PRIu64,
					       i ? ", " : "", event->name,
					       (uint64_t)event->attr.sample_period);
		if (event->filter)
			g_string_append_printf(text, " where %s", event->filter);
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
