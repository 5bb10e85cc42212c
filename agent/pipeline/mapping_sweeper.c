#include "agent/pipeline/mapping_sweeper.h"

#include "agent/pipeline/item.h"

/* Records are nearly in time order. */
#define DISORDER_NS (100 * NS_PER_MS)

enum {
	/* A file with more mappings than this in one process is being mapped over and over. */
	FEW_MAPPINGS = 16,
};

/*
 * What a process had mapped when the hook looked. That is ahead of the records, so samples in what
 * it lacks may still come until time.
 */
struct snapshot {
	uint64_t time;
	uint64_t serial, version; /* of the process, as the records had it then */
	GArray *ranges;           /* struct address_range */
};

struct mapping_sweeper {
	Machine *machine;
	struct pipeline_hooks hooks;
	GHashTable *grown;     /* a set of pids */
	GHashTable *snapshots; /* by pid */
};

static void snapshot_free(void *data)
{
	struct snapshot *snapshot = data;
	g_array_unref(snapshot->ranges);
	g_free(snapshot);
}

MappingSweeper *mapping_sweeper_new(Machine *machine, const struct pipeline_hooks *hooks)
{
	MappingSweeper *sweeper = g_new0(MappingSweeper, 1);
	sweeper->machine = machine;
	sweeper->hooks = *hooks;
	sweeper->grown = g_hash_table_new(NULL, NULL);
	sweeper->snapshots = g_hash_table_new_full(NULL, NULL, NULL, snapshot_free);
	return sweeper;
}

void mapping_sweeper_free(MappingSweeper *sweeper)
{
	g_hash_table_unref(sweeper->grown);
	g_hash_table_unref(sweeper->snapshots);
	g_free(sweeper);
}

static bool is_due(const struct process *process)
{
	return process->mappings.count >= MAX(SWEEP_MIN_MAPPINGS, 2 * process->swept_mappings);
}

void mapping_sweeper_note_growth(MappingSweeper *sweeper, const struct process *process)
{
	if (is_due(process))
		g_hash_table_add(sweeper->grown, GUINT_TO_POINTER(process->pid));
}

static GPtrArray *list_mappings(const struct process *process)
{
	GPtrArray *mappings = g_ptr_array_sized_new(process->mappings.count);
	for (struct mapping *at = NULL; (at = process_next_mapping(process, at));)
		g_ptr_array_add(mappings, at);
	return mappings;
}

static void forget_unmapped(MappingSweeper *sweeper, struct process *process,
			    const struct snapshot *snapshot)
{
	g_autoptr(GPtrArray) mappings = list_mappings(process);
	const struct address_range *range = (const void *)snapshot->ranges->data;
	const struct address_range *past = range + snapshot->ranges->len;
	process->swept_mappings = 0;
	for (unsigned i = 0; i < mappings->len; i++) {
		const struct mapping *mapping = mappings->pdata[i];
		if (mapping->birth > snapshot->version)
			continue;
		while (range < past && range->end <= mapping->start)
			range++;
		if (range < past && range->start < mapping->end)
			process->swept_mappings++;
		else
			machine_forget_mapping(sweeper->machine, process, mapping);
	}
}

static void use_ripe_snapshots(MappingSweeper *sweeper, uint64_t time)
{
	GHashTableIter all;
	g_hash_table_iter_init(&all, sweeper->snapshots);
	for (void *pid, *value; g_hash_table_iter_next(&all, &pid, &value);) {
		const struct snapshot *snapshot = value;
		if (time_between(snapshot->time, time) < DISORDER_NS)
			continue;
		struct process *process =
			machine_find_process(sweeper->machine, GPOINTER_TO_UINT(pid));
		if (process && process->serial == snapshot->serial)
			forget_unmapped(sweeper, process, snapshot);
		g_hash_table_iter_remove(&all);
	}
}

/* False if the process's mappings cannot be seen. */
static bool take_snapshot(MappingSweeper *sweeper, const struct process *process)
{
	const struct pipeline_hooks *hooks = &sweeper->hooks;
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct address_range));
	uint64_t time =
		hooks->list_code ? hooks->list_code(hooks->context, process->pid, ranges) : 0;
	if (!ranges->len)
		return false;
	struct snapshot snapshot = { time, process->serial, process->version,
				     g_steal_pointer(&ranges) };
	g_hash_table_insert(sweeper->snapshots, GUINT_TO_POINTER(process->pid),
			    g_memdup2(&snapshot, sizeof(snapshot)));
	return true;
}

/* The oldest first. The rests of one mapping share a birth, and so go by their addresses. */
static int compare_age(const void *left, const void *right)
{
	const struct mapping *a = *(struct mapping *const *)left;
	const struct mapping *b = *(struct mapping *const *)right;
	if (a->birth != b->birth)
		return a->birth < b->birth ? -1 : 1;
	return (a->start > b->start) - (a->start < b->start);
}

/* The one that was sampled last comes first. */
static int compare_use(const void *left, const void *right)
{
	const struct mapping *a = *(struct mapping *const *)left;
	const struct mapping *b = *(struct mapping *const *)right;
	return a->mark != b->mark ? (a->mark < b->mark) - (a->mark > b->mark)
				  : compare_age(right, left);
}

/* Keeps the oldest mappings of files with few mappings: the program and its libraries. */
static void keep_lasting(const GPtrArray *by_age, unsigned count, GHashTable *kept)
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

/* Leaves at most three quarters of the limit: the lasting, the newest and the sampled. */
static void forget_unlikely(MappingSweeper *sweeper, struct process *process)
{
	const unsigned share = SWEEPER_MAPPINGS_MAX / 4;
	g_autoptr(GPtrArray) mappings = list_mappings(process);
	g_autoptr(GHashTable) kept = g_hash_table_new(NULL, NULL);
	g_ptr_array_sort(mappings, compare_age);
	keep_lasting(mappings, share, kept);
	g_ptr_array_set_size(mappings, (int)(mappings->len - share));
	g_ptr_array_sort(mappings, compare_use);
	for (unsigned i = share; i < mappings->len; i++)
		if (!g_hash_table_contains(kept, mappings->pdata[i]))
			machine_forget_mapping(sweeper->machine, process, mappings->pdata[i]);
}

void mapping_sweeper_run(MappingSweeper *sweeper, uint64_t time)
{
	use_ripe_snapshots(sweeper, time);

	GHashTableIter all;
	g_hash_table_iter_init(&all, sweeper->grown);
	for (void *pid; g_hash_table_iter_next(&all, &pid, NULL);) {
		struct process *process =
			machine_find_process(sweeper->machine, GPOINTER_TO_UINT(pid));
		if (!process || !is_due(process) || g_hash_table_contains(sweeper->snapshots, pid))
			continue;
		if (!take_snapshot(sweeper, process) &&
		    process->mappings.count > SWEEPER_MAPPINGS_MAX)
			forget_unlikely(sweeper, process);
	}
	g_hash_table_remove_all(sweeper->grown);
}
