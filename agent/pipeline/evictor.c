#include "agent/pipeline/evictor.h"

#include "agent/pipeline/stage.h"
#include "shared/symbols/source_module.h"

enum {
	/* A scan looks at every thread, so it waits until a fair share of them may be new. */
	EVICTOR_MIN_THREADS = 1024,
};

/* The records of a thread that is gone may still be on their way. */
#define MISSING_GRACE_NS (5 * NS_PER_SECOND)

struct missing_thread {
	uint32_t tid;
	uint64_t serial; /* of its process */
};

struct used_cgroup {
	uint64_t id;
	GList link;
};

/* How far a record may be out of time order. */
#define OUT_OF_ORDER_MAX_NS (100 * NS_PER_MS)

enum {
	/* A file with more mappings than this in one process is being mapped over and over. */
	FEW_MAPPINGS = 16,
	/* /proc shows no source module. The newest come last, and a sample may wait for the cut. */
	SOURCE_MODULES_KEPT = 16,
};

/*
 * A process's mappings as the list_code hook read them. That reading is ahead of the records, so
 * until time, samples may still come in mappings that it lacks.
 */
struct live_maps {
	uint64_t time;
	uint64_t serial, version; /* of the process, as the records had it then */
	GArray *ranges;           /* struct address_range */
};

static void live_maps_free(void *data)
{
	struct live_maps *live_maps = data;
	g_array_unref(live_maps->ranges);
	g_free(live_maps);
}

struct evictor {
	Machine *machine;
	struct pipeline_hooks hooks;
	size_t threads_seen, threads_at_scan;
	GArray *missing; /* threads that did not exist at missing_time, and had no EXIT */
	uint64_t missing_time;
	GHashTable *cgroups; /* a set of struct used_cgroup */
	GQueue cgroups_by_use;
	GHashTable *grown;            /* the pids of processes whose mappings are due for a check */
	GHashTable *live_maps_by_pid; /* struct live_maps, by pid */
};

Evictor *evictor_new(Machine *machine, const struct pipeline_hooks *hooks)
{
	Evictor *evictor = g_new0(Evictor, 1);
	evictor->machine = machine;
	evictor->hooks = *hooks;
	evictor->missing = g_array_new(false, false, sizeof(struct missing_thread));
	evictor->cgroups = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	evictor->grown = g_hash_table_new(NULL, NULL);
	evictor->live_maps_by_pid = g_hash_table_new_full(NULL, NULL, NULL, live_maps_free);
	return evictor;
}

void evictor_free(Evictor *evictor)
{
	if (!evictor)
		return;
	g_array_unref(evictor->missing);
	g_hash_table_unref(evictor->cgroups);
	g_hash_table_unref(evictor->grown);
	g_hash_table_unref(evictor->live_maps_by_pid);
	g_free(evictor);
}

void evictor_use_cgroup(Evictor *evictor, uint64_t id)
{
	struct used_cgroup *cgroup = g_hash_table_lookup(evictor->cgroups, &id);
	if (cgroup) {
		g_queue_unlink(&evictor->cgroups_by_use, &cgroup->link);
	} else {
		cgroup = g_new0(struct used_cgroup, 1);
		cgroup->id = id;
		cgroup->link.data = cgroup;
		g_hash_table_add(evictor->cgroups, cgroup);
	}
	g_queue_push_tail_link(&evictor->cgroups_by_use, &cgroup->link);
}

static void evict_cgroups(Evictor *evictor)
{
	size_t limit = evictor->hooks.cgroup_path ? EVICTOR_LIVE_CGROUPS_MAX : EVICTOR_CGROUPS_MAX;
	while (evictor->cgroups_by_use.length > limit) {
		struct used_cgroup *oldest = g_queue_pop_head_link(&evictor->cgroups_by_use)->data;
		machine_forget_cgroup(evictor->machine, oldest->id);
		g_hash_table_remove(evictor->cgroups, oldest);
	}
}

static bool is_gone(const Evictor *evictor, const struct thread *thread)
{
	return thread->tid != 0 &&
	       !evictor->hooks.thread_exists(evictor->hooks.context, thread->tid);
}

static void find_missing_threads(Evictor *evictor, const GPtrArray *threads, uint64_t time)
{
	for (unsigned i = 0; i < threads->len; i++) {
		const struct thread *thread = g_ptr_array_index(threads, i);
		struct missing_thread missing_thread = { thread->tid, thread->process->serial };
		if (!thread->exited && is_gone(evictor, thread))
			g_array_append_val(evictor->missing, missing_thread);
	}
	evictor->missing_time = time;
}

static void evict_missing_threads(Evictor *evictor)
{
	for (unsigned i = 0; i < evictor->missing->len; i++) {
		struct missing_thread missing_thread =
			g_array_index(evictor->missing, struct missing_thread, i);
		const struct thread *thread =
			machine_find_thread(evictor->machine, missing_thread.tid);
		if (thread && !thread->exited && thread->process->serial == missing_thread.serial &&
		    is_gone(evictor, thread))
			machine_forget_thread(evictor->machine, missing_thread.tid);
	}
	g_array_set_size(evictor->missing, 0);
}

/* A thread's mark grows with the last chunk that dealt with it. */
static int compare_thread_use(const void *left, const void *right)
{
	const struct thread *a = *(struct thread *const *)left, *b = *(struct thread *const *)right;
	if (a->mark != b->mark)
		return a->mark < b->mark ? 1 : -1;
	if (a->process->serial != b->process->serial)
		return a->process->serial < b->process->serial ? 1 : -1;
	return (a->tid < b->tid) - (a->tid > b->tid);
}

static void evict_unused(Evictor *evictor, GPtrArray *threads)
{
	size_t living = 0, exited = 0;
	if (threads->len <= EVICTOR_EXITED_THREADS_MAX)
		return;
	g_ptr_array_sort(threads, compare_thread_use);
	for (unsigned i = 0; i < threads->len; i++) {
		const struct thread *thread = g_ptr_array_index(threads, i);
		if (thread->exited ? ++exited > EVICTOR_EXITED_THREADS_MAX
				   : ++living > EVICTOR_THREADS_MAX)
			machine_forget_thread(evictor->machine, thread->tid);
	}
}

static void evict_threads(Evictor *evictor, size_t threads_seen, uint64_t time)
{
	if (time_between(evictor->missing_time, time) >= MISSING_GRACE_NS)
		evict_missing_threads(evictor);

	evictor->threads_seen += threads_seen;
	if (evictor->missing->len ||
	    evictor->threads_seen < MAX(EVICTOR_MIN_THREADS, evictor->threads_at_scan / 4))
		return;
	g_autoptr(GPtrArray) threads = machine_threads(evictor->machine);
	evictor->threads_seen = 0;
	evictor->threads_at_scan = threads->len;
	if (evictor->hooks.thread_exists)
		find_missing_threads(evictor, threads, time);
	else
		evict_unused(evictor, threads);
}

static bool is_due(const struct process *process)
{
	return process->mappings.count >=
	       MAX(EVICTOR_MIN_MAPPINGS, 2 * process->confirmed_mappings);
}

void evictor_watch_process(Evictor *evictor, const struct process *process)
{
	if (is_due(process))
		g_hash_table_add(evictor->grown, GUINT_TO_POINTER(process->pid));
}

static GPtrArray *list_mappings(const struct process *process)
{
	GPtrArray *mappings = g_ptr_array_sized_new(process->mappings.count);
	for (struct mapping *at = NULL; (at = process_next_mapping(process, at));)
		g_ptr_array_add(mappings, at);
	return mappings;
}

static void evict_unmapped(Evictor *evictor, struct process *process,
			   const struct live_maps *live_maps)
{
	g_autoptr(GPtrArray) mappings = list_mappings(process);
	const struct address_range *range = (const void *)live_maps->ranges->data;
	const struct address_range *past = range + live_maps->ranges->len;
	process->confirmed_mappings = 0;
	for (unsigned i = 0; i < mappings->len; i++) {
		const struct mapping *mapping = mappings->pdata[i];
		if (mapping->mmap_version > live_maps->version)
			continue;
		while (range < past && range->end <= mapping->start)
			range++;
		if ((range < past && range->start < mapping->end) ||
		    (is_source_address(mapping->start) && mappings->len - i <= SOURCE_MODULES_KEPT))
			process->confirmed_mappings++;
		else
			machine_forget_mapping(evictor->machine, process, mapping);
	}
}

static void apply_live_maps(Evictor *evictor, uint64_t time)
{
	GHashTableIter all;
	g_hash_table_iter_init(&all, evictor->live_maps_by_pid);
	for (void *pid, *value; g_hash_table_iter_next(&all, &pid, &value);) {
		const struct live_maps *live_maps = value;
		if (time_between(live_maps->time, time) < OUT_OF_ORDER_MAX_NS)
			continue;
		struct process *process =
			machine_find_process(evictor->machine, GPOINTER_TO_UINT(pid));
		if (process && process->serial == live_maps->serial)
			evict_unmapped(evictor, process, live_maps);
		g_hash_table_iter_remove(&all);
	}
}

/* False if the process's mappings cannot be seen. */
static bool read_live_maps(Evictor *evictor, const struct process *process)
{
	const struct pipeline_hooks *hooks = &evictor->hooks;
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct address_range));
	uint64_t time =
		hooks->list_code ? hooks->list_code(hooks->context, process->pid, ranges) : 0;
	if (!ranges->len)
		return false;
	struct live_maps live_maps = { time, process->serial, process->version,
				       g_steal_pointer(&ranges) };
	g_hash_table_insert(evictor->live_maps_by_pid, GUINT_TO_POINTER(process->pid),
			    g_memdup2(&live_maps, sizeof(live_maps)));
	return true;
}

/* The oldest first. The remainders of one mapping are equally old, and so go by address. */
static int compare_age(const void *left, const void *right)
{
	const struct mapping *a = *(struct mapping *const *)left;
	const struct mapping *b = *(struct mapping *const *)right;
	if (a->mmap_version != b->mmap_version)
		return a->mmap_version < b->mmap_version ? -1 : 1;
	return (a->start > b->start) - (a->start < b->start);
}

/* The one that was sampled last comes first. */
static int compare_mapping_use(const void *left, const void *right)
{
	const struct mapping *a = *(struct mapping *const *)left;
	const struct mapping *b = *(struct mapping *const *)right;
	return a->mark != b->mark ? (a->mark < b->mark) - (a->mark > b->mark)
				  : compare_age(right, left);
}

/* Keeps the oldest mappings of files with few mappings: the program and its libraries. */
static void keep_long_lived(const GPtrArray *by_age, unsigned count, GHashTable *kept)
{
	g_autoptr(GHashTable) counts = g_hash_table_new(g_str_hash, g_str_equal);
	for (unsigned i = 0; i < by_age->len; i++) {
		char *path = ((const struct mapping *)by_age->pdata[i])->path;
		unsigned seen = GPOINTER_TO_UINT(g_hash_table_lookup(counts, path));
		g_hash_table_insert(counts, path, GUINT_TO_POINTER(seen + 1));
	}
	for (unsigned i = 0; count && i < by_age->len; i++) {
		const struct mapping *mapping = by_age->pdata[i];
		if (GPOINTER_TO_UINT(g_hash_table_lookup(counts, mapping->path)) > FEW_MAPPINGS)
			continue;
		g_hash_table_add(kept, by_age->pdata[i]);
		count--;
	}
}

/* Leaves at most three quarters of the limit: the long-lived, newest and sampled mappings. */
static void evict_unlikely(Evictor *evictor, struct process *process)
{
	const unsigned share = EVICTOR_MAPPINGS_MAX / 4;
	g_autoptr(GPtrArray) mappings = list_mappings(process);
	g_autoptr(GHashTable) kept = g_hash_table_new(NULL, NULL);
	g_ptr_array_sort(mappings, compare_age);
	keep_long_lived(mappings, share, kept);
	g_ptr_array_set_size(mappings, (int)(mappings->len - share));
	g_ptr_array_sort(mappings, compare_mapping_use);
	for (unsigned i = share; i < mappings->len; i++)
		if (!g_hash_table_contains(kept, mappings->pdata[i]))
			machine_forget_mapping(evictor->machine, process, mappings->pdata[i]);
}

static void evict_mappings(Evictor *evictor, uint64_t time)
{
	apply_live_maps(evictor, time);

	GHashTableIter all;
	g_hash_table_iter_init(&all, evictor->grown);
	for (void *pid; g_hash_table_iter_next(&all, &pid, NULL);) {
		struct process *process =
			machine_find_process(evictor->machine, GPOINTER_TO_UINT(pid));
		if (!process || !is_due(process) ||
		    g_hash_table_contains(evictor->live_maps_by_pid, pid))
			continue;
		if (!read_live_maps(evictor, process) &&
		    process->mappings.count > EVICTOR_MAPPINGS_MAX)
			evict_unlikely(evictor, process);
	}
	g_hash_table_remove_all(evictor->grown);
}

void evictor_run(Evictor *evictor, size_t threads_seen, uint64_t time)
{
	evict_cgroups(evictor);
	evict_threads(evictor, threads_seen, time);
	evict_mappings(evictor, time);
}
