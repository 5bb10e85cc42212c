#include "agent/capture/counters.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "agent/capture/open_error.h"
#include "agent/capture/procfs.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	/* How often to look for threads that were started by one that had no counters yet. */
	ATTACH_ROUNDS = 5,
	/* What the spool, the uploads and the symbols need of the limit. */
	SPARE_DESCRIPTORS = 16,
	DESCRIBED_EVENTS_MAX = 8,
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
	g_free(counters);
}

static struct error *list_counters(Counters *counters)
{
	unsigned first_event = 0;
	for (unsigned i = 0; i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		if (counter_group_leader(group)->role == ROLE_DOORBELL)
			continue;
		for (unsigned j = 0; j < group->counters->len; j++) {
			const struct open_counter *counter =
				&g_array_index(group->counters, struct open_counter, j);
			struct event *event =
				event_table_at(counters->events, first_event + counter->member);
			TRY(event_table_add_counter(counters->events, event, counter->identity));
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

static struct error *open_site(Counters *counters, GPtrArray *groups, struct site site,
			       bool with_doorbell)
{
	site.cgroup_fd = counters->target->cgroup_fd;
	for (unsigned i = 0; i < groups->len; i++) {
		CounterGroup *group = groups->pdata[i];
		bool doorbell = counter_group_leader(group)->role == ROLE_DOORBELL;
		const GArray *rings =
			doorbell ? counters->buffers->doorbells : counters->buffers->rings;
		if (doorbell && (!with_doorbell || rings->len == 0))
			continue;
		site.ring = &g_array_index(rings, struct ring, site.ring_index);
		TRY(counter_group_open(group, &site));
	}
	return NULL;
}

static struct error *open_on_every_cpu(Counters *counters, struct site site, bool with_doorbell)
{
	for (; site.ring_index < counters->buffers->rings->len; site.ring_index++)
		TRY(open_site(counters, counters->fresh, site, with_doorbell));
	return NULL;
}

struct error *counters_attach_cpus(Counters *counters)
{
	TRY(open_on_every_cpu(counters, (struct site){ .tid = -1 }, true));
	return finish_attaching(counters);
}

struct error *counters_attach_at_exec(Counters *counters, pid_t pid)
{
	TRY(open_on_every_cpu(counters, (struct site){ .tid = pid, .at_exec = true }, true));
	return finish_attaching(counters);
}

/* The doorbell is only a hint, and not worth a descriptor for each thread. */
static struct error *attach_new_threads(Counters *counters, pid_t pid, GHashTable *attached)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_threads(pid, tids);
	for (unsigned i = 0; i < tids->len; i++) {
		pid_t tid = g_array_index(tids, pid_t, i);
		if (g_hash_table_add(attached, GINT_TO_POINTER(tid)))
			TRY(open_on_every_cpu(counters, (struct site){ .tid = tid }, tid == pid));
	}
	return NULL;
}

/*
 * A thread that is started meanwhile inherits all, some or none of the counters, and nothing tells
 * which. So it gets its own, and the stream drops the duplicates.
 */
struct error *counters_attach_processes(Counters *counters, process_lister *list, void *context)
{
	g_autoptr(GHashTable) attached = g_hash_table_new(NULL, NULL);
	for (int round = 0; round < ATTACH_ROUNDS && counters->fresh->len; round++) {
		unsigned before = g_hash_table_size(attached);
		g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
		list(context, pids);
		for (unsigned i = 0; i < pids->len; i++)
			TRY(attach_new_threads(counters, g_array_index(pids, pid_t, i), attached));
		if (g_hash_table_size(attached) == before)
			break;
		counters->overlapping |= round > 0;
	}
	return finish_attaching(counters);
}

struct error *counters_reopen_cpu(Counters *counters, unsigned ring_index)
{
	for (unsigned i = 0; i < counters->groups->len; i++)
		counter_group_close_ring(counters->groups->pdata[i], ring_index);
	struct error *err = open_site(counters, counters->groups,
				      (struct site){ .tid = -1, .ring_index = ring_index }, true);
	log_as_warning(err);
	return list_counters(counters);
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
