#include "agent/record/sleepers.h"

#include <sys/stat.h>

#include "agent/bpf/idle_sleep.h"
#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "agent/pipeline/stages/open_waits.h"
#include "agent/sleepers/stack_reader.h"
#include "shared/log.h"

/* Records wait in the queue meanwhile. The stacks that are left are read at later cuts. */
#define READING_NS_PER_CUT NS_PER_SECOND

struct sighting {
	bool departed; /* from the target's cgroup */
	uint64_t switches;
	struct sample where;
	uint8_t callchain[];
};

struct sleepers {
	struct sleepers_options options;
	OpenWaits *waits;
	StackReader *reader;
	GHashTable *members; /* the set of the target's pids at the last look */
	GQueue sightings;
	uint64_t reading_ns; /* since the last cut */
};

Sleepers *sleepers_new(const struct sleepers_options *options)
{
	Sleepers *sleepers = g_new(Sleepers, 1);
	*sleepers = (Sleepers){ *options, pipeline_waits(options->pipeline),
				stack_reader_new(options->walker, options->opener),
				g_hash_table_new(NULL, NULL) };
	return sleepers;
}

void sleepers_free(Sleepers *sleepers)
{
	if (!sleepers)
		return;
	g_queue_clear_full(&sleepers->sightings, g_free);
	g_hash_table_unref(sleepers->members);
	stack_reader_free(sleepers->reader);
	g_free(sleepers);
}

bool sleepers_read_stack(Sleepers *sleepers, uint64_t switches, struct sample *sample)
{
	const struct sleepers_options *options = &sleepers->options;
	if (sleepers->reading_ns >= READING_NS_PER_CUT)
		return false;
	uint64_t start = host_clock_now();
	struct snapshot snapshot;
	bool read = snapshots_take(options->snapshots, sample->pid, sample->tid, true, &snapshot) &&
		    snapshot.off_cpu && snapshot.switches == switches;
	if (read) {
		log_as_warning(processes_learn(options->processes, sample->pid, sample->time));
		stack_reader_read(
			sleepers->reader,
			machine_find_process(pipeline_machine(options->pipeline), sample->pid),
			&snapshot, sample);
		read = snapshots_confirm(options->snapshots, sample->pid, sample->tid, &snapshot);
	}
	sleepers->reading_ns += host_clock_now() - start;
	return read;
}

static void add_sighting(Sleepers *sleepers, struct sighting seen)
{
	struct span callchain = seen.where.callchain;
	struct sighting *kept = g_malloc(sizeof(*kept) + callchain.size);
	*kept = seen;
	if (callchain.size)
		memcpy(kept->callchain, callchain.data, callchain.size);
	kept->where.callchain.data = kept->callchain;
	g_queue_push_tail(&sleepers->sightings, kept);
}

/* where has the thread, its cgroup and the stream's time. */
static struct error *look_at_thread(Sleepers *sleepers, struct sample where, bool at_start)
{
	Snapshots *snapshots = sleepers->options.snapshots;
	struct snapshot snapshot;
	if (!snapshots_take(snapshots, where.pid, where.tid, false, &snapshot) ||
	    is_idle_sleep(snapshot.kernel_thread, snapshot.state))
		return NULL;
	where.cpu = snapshot.cpu;
	if (at_start && !snapshot.kernel_thread)
		open_waits_presume(sleepers->waits, &where);
	if (!snapshot.off_cpu)
		return NULL;

	TRY(processes_learn(sleepers->options.processes, where.pid, where.time));
	where.time = host_clock_now();
	struct sample with_stack = where;
	if (sleepers_read_stack(sleepers, snapshot.switches, &with_stack))
		where = with_stack;
	else if (!snapshots_confirm(snapshots, where.pid, where.tid, &snapshot))
		return NULL;
	add_sighting(sleepers, (struct sighting){ .switches = snapshot.switches, .where = where });
	return NULL;
}

static uint64_t cgroup_id_of(const Cgroups *cgroups, pid_t pid)
{
	g_autofree char *directory = cgroups_directory_of(cgroups, pid);
	struct stat status;
	return directory && stat(directory, &status) == 0 ? status.st_ino : 0;
}

static struct error *look_at_process(Sleepers *sleepers, pid_t pid, uint64_t time, bool at_start)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_threads(pid, tids);
	struct sample where = { .event = open_waits_event(sleepers->waits),
				.pid = pid,
				.time = time };
	for (unsigned i = 0; i < tids->len; i++) {
		where.tid = g_array_index(tids, pid_t, i);
		if (open_waits_knows(sleepers->waits, where.tid))
			continue;
		where.cgroup = where.cgroup ?: cgroup_id_of(sleepers->options.cgroups, pid);
		TRY(look_at_thread(sleepers, where, at_start));
	}
	return NULL;
}

static bool is_in_cgroup(const Sleepers *sleepers, pid_t tid)
{
	g_autofree char *own = cgroups_directory_of(sleepers->options.cgroups, tid);
	const char *target = sleepers->options.target->directory;
	return own && g_str_has_prefix(own, target) && strchr("/", own[strlen(target)]);
}

/* No record tells that a thread outside the cgroup has woken. */
static void look_for_departures(Sleepers *sleepers)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	open_waits_list_others(sleepers->waits, sleepers->members, tids);
	for (unsigned i = 0; i < tids->len; i++) {
		pid_t tid = g_array_index(tids, pid_t, i);
		if (!is_in_cgroup(sleepers, tid))
			add_sighting(sleepers,
				     (struct sighting){
					     .departed = true,
					     .where = { .tid = tid, .time = host_clock_now() } });
	}
}

static struct error *look(Sleepers *sleepers, uint64_t time, bool at_start)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	processes_list(sleepers->options.processes, pids);
	g_autoptr(GHashTable) before = sleepers->members;
	sleepers->members = g_hash_table_new(NULL, NULL);
	bool all = at_start || open_waits_in_doubt(sleepers->waits);
	open_waits_end_doubt(sleepers->waits);
	for (unsigned i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		g_hash_table_add(sleepers->members, GINT_TO_POINTER(pid));
		if (all || !g_hash_table_contains(before, GINT_TO_POINTER(pid)))
			TRY(look_at_process(sleepers, pid, time, at_start));
	}
	if (sleepers->options.target->kind == TARGET_CGROUP)
		look_for_departures(sleepers);
	snapshots_rest(sleepers->options.snapshots);
	return NULL;
}

struct error *sleepers_start(Sleepers *sleepers, uint64_t time)
{
	struct error *err = sleepers->options.from_switches ? look(sleepers, time, true) : NULL;
	sleepers->reading_ns = 0;
	return err;
}

bool sleepers_need_look(const Sleepers *sleepers)
{
	return sleepers->options.from_switches &&
	       (sleepers->options.target->kind == TARGET_CGROUP ||
		open_waits_in_doubt(sleepers->waits));
}

struct error *sleepers_look(Sleepers *sleepers, uint64_t time)
{
	return look(sleepers, time, false);
}

uint64_t sleepers_next_sighting(Sleepers *sleepers)
{
	const struct sighting *next = g_queue_peek_head(&sleepers->sightings);
	return next ? next->where.time : UINT64_MAX;
}

struct error *sleepers_pass_sighting(Sleepers *sleepers)
{
	g_autofree struct sighting *seen = g_queue_pop_head(&sleepers->sightings);
	if (seen->departed)
		return open_waits_abandon(sleepers->waits, seen->where.tid, 0);
	open_waits_sight(sleepers->waits, &seen->where, seen->switches);
	return NULL;
}

void sleepers_rest(Sleepers *sleepers, uint64_t time)
{
	sleepers->reading_ns = 0;
	snapshots_rest(sleepers->options.snapshots);
	stack_reader_rest(sleepers->reader, time);
}
