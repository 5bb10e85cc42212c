#include "collector/export/viewer.h"

#include <xxhash.h>

#define USER_SPACE_END (UINT64_C(1) << 57)

enum {
	THREAD_BYTES = 256,
	CGROUP_BYTES = 256,
	THREADS_BYTES_MAX = 64 << 20,
};

struct range {
	uint64_t start, end;
	uint64_t digest; /* of what is mapped there */
};

struct known_thread {
	Viewer *viewer;
	uint32_t pid;
	uint64_t life;  /* that of its leader when it was told */
	char *comm;     /* NULL until named */
	GArray *ranges; /* of a leader: struct range, in order, apart */
};

struct viewer {
	GHashTable *threads; /* by tid */
	size_t range_count;
	uint64_t lowest, highest; /* no range has ever reached past these */
	uint64_t epoch;
	GHashTable *cgroups;    /* ids by path */
	GHashTable *cgroup_ids; /* the same ids, as a set */
	uint64_t spare_cgroup_id;
};

static void known_thread_free(void *data)
{
	struct known_thread *thread = data;

	if (thread->ranges) {
		thread->viewer->range_count -= thread->ranges->len;
		g_array_unref(thread->ranges);
	}
	thread->viewer->epoch++;
	g_free(thread->comm);
	g_free(thread);
}

Viewer *viewer_new(void)
{
	Viewer *viewer = g_new0(Viewer, 1);

	viewer->threads = g_hash_table_new_full(NULL, NULL, NULL, known_thread_free);
	viewer->lowest = UINT64_MAX;
	viewer->epoch = 1;
	viewer->cgroups = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	viewer->cgroup_ids = g_hash_table_new(g_int64_hash, g_int64_equal);
	viewer->spare_cgroup_id = UINT64_C(1) << 48;
	return viewer;
}

void viewer_free(Viewer *viewer)
{
	if (!viewer)
		return;
	g_hash_table_unref(viewer->threads);
	g_hash_table_unref(viewer->cgroup_ids);
	g_hash_table_unref(viewer->cgroups);
	g_free(viewer);
}

uint64_t viewer_epoch(const Viewer *viewer)
{
	return viewer->epoch;
}

static struct known_thread *find_thread(const Viewer *viewer, uint32_t tid)
{
	return g_hash_table_lookup(viewer->threads, GUINT_TO_POINTER(tid));
}

static void forget_thread(Viewer *viewer, uint32_t tid)
{
	g_hash_table_remove(viewer->threads, GUINT_TO_POINTER(tid));
}

/* A FORK makes perf replace whatever had the tid. With FORK_EXEC it copies no mappings. */
static struct known_thread *tell_fork(Viewer *viewer, const struct origin *origin,
				      struct task_record fork, const struct known_thread *leader,
				      GByteArray *out)
{
	const struct known_thread *parent = find_thread(viewer, fork.parent_tid);
	struct known_thread *thread = g_new0(struct known_thread, 1);

	/* perf drops a thread that contradicts the record. */
	if (parent && parent->pid != fork.parent_pid)
		forget_thread(viewer, fork.parent_tid);
	fork.misc = PERF_RECORD_MISC_FORK_EXEC;
	fork.time = origin->time;
	task_record_write(out, PERF_RECORD_FORK, &fork, origin);

	thread->viewer = viewer;
	thread->pid = fork.pid;
	thread->life = leader ? leader->life : ++viewer->epoch;
	if (!leader)
		thread->ranges = g_array_new(false, false, sizeof(struct range));
	g_hash_table_insert(viewer->threads, GUINT_TO_POINTER(fork.tid), thread);
	return thread;
}

static struct known_thread *need_leader(Viewer *viewer, const struct origin *origin,
					GByteArray *out)
{
	struct known_thread *leader = find_thread(viewer, origin->pid);
	uint32_t nobody = origin->pid == PERF_NO_ID ? 0 : PERF_NO_ID;
	const struct task_record fork = {
		.pid = origin->pid, .tid = origin->pid, .parent_pid = nobody, .parent_tid = nobody
	};

	if (leader && leader->pid == origin->pid)
		return leader;
	return tell_fork(viewer, origin, fork, NULL, out);
}

static struct known_thread *tell_thread(Viewer *viewer, const struct origin *origin,
					GByteArray *out)
{
	const struct task_record fork = { .pid = origin->pid,
					  .tid = origin->tid,
					  .parent_pid = origin->pid,
					  .parent_tid = origin->pid };

	return tell_fork(viewer, origin, fork, need_leader(viewer, origin, out), out);
}

uint64_t viewer_name(Viewer *viewer, const struct origin *origin, const char *comm, bool exec,
		     GByteArray *out)
{
	const struct known_thread *leader = find_thread(viewer, origin->pid);

	/* perf keeps mappings across an exec, and an import does not: leave none to differ on. */
	if (exec && leader && leader->ranges && leader->ranges->len)
		viewer_restart(viewer, origin->pid);
	leader = need_leader(viewer, origin, out);

	struct known_thread *thread = find_thread(viewer, origin->tid);
	if (!thread || thread->life != leader->life)
		thread = tell_thread(viewer, origin, out);
	if (exec || g_strcmp0(thread->comm, comm) != 0) {
		comm_record_write(
			out, &(struct comm_record){ origin->pid, origin->tid, exec, comm }, origin);
		g_free(thread->comm);
		thread->comm = g_strdup(comm);
		viewer->epoch++;
	}
	return thread->life;
}

/* The first range that ends past address, or NULL. Sets *index to its place. */
static const struct range *range_after(const GArray *ranges, uint64_t address, unsigned *index)
{
	unsigned low = 0;
	unsigned high = ranges->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;

		if (g_array_index(ranges, struct range, middle).end > address)
			high = middle;
		else
			low = middle + 1;
	}
	*index = low;
	return low < ranges->len ? &g_array_index(ranges, struct range, low) : NULL;
}

static struct range range_of(const struct mmap_record *mmap)
{
	uint64_t identity = XXH3_64bits_withSeed(&mmap->module, sizeof(mmap->module),
						 mmap->pgoff ^ mmap->inode);

	return (struct range){ mmap->start, mmap->start + mmap->size,
			       XXH3_64bits_withSeed(mmap->path, strlen(mmap->path), identity) };
}

bool viewer_map(Viewer *viewer, const struct origin *origin, const struct mmap_record *mmap,
		GByteArray *out)
{
	GArray *ranges = find_thread(viewer, origin->pid)->ranges;
	const struct range wanted = range_of(mmap);
	unsigned index;
	const struct range *next = range_after(ranges, wanted.start, &index);

	if (next && next->start < wanted.end)
		return memcmp(next, &wanted, sizeof(wanted)) == 0;
	g_array_insert_val(ranges, index, wanted);
	viewer->range_count++;
	viewer->lowest = MIN(viewer->lowest, wanted.start);
	viewer->highest = MAX(viewer->highest, wanted.end);
	mmap_record_write(out, mmap, origin);
	return true;
}

bool viewer_is_unmapped(const Viewer *viewer, const struct origin *origin, uint64_t address)
{
	/* Stacks without frame pointers are full of words that are no addresses at all. */
	if (address < viewer->lowest || address >= viewer->highest)
		return true;

	unsigned index;
	const struct range *next =
		range_after(find_thread(viewer, origin->pid)->ranges, address, &index);

	return !next || next->start > address;
}

void viewer_restart(Viewer *viewer, uint32_t pid)
{
	forget_thread(viewer, pid);
}

/* One mapping replaces them all. A second, where no code can be, overlaps its end and evicts it. */
void viewer_unmap_all(const struct origin *origin, GByteArray *out)
{
	struct mmap_record mmap = { .misc = PERF_RECORD_MISC_USER,
				    .pid = origin->pid,
				    .tid = origin->tid,
				    .size = USER_SPACE_END + 1,
				    .path = "//anon" };

	mmap_record_write(out, &mmap, origin);
	mmap.start = USER_SPACE_END;
	mmap.size = 2;
	mmap_record_write(out, &mmap, origin);
}

void viewer_fork(Viewer *viewer, const struct origin *origin, uint32_t parent_pid,
		 uint32_t parent_tid, GByteArray *out)
{
	const struct task_record fork = { .pid = origin->pid,
					  .tid = origin->tid,
					  .parent_pid = parent_pid,
					  .parent_tid = parent_tid };

	if (origin->pid != origin->tid)
		tell_thread(viewer, origin, out);
	else if (parent_pid != origin->pid)
		tell_fork(viewer, origin, fork, NULL, out);
}

void viewer_exit(Viewer *viewer, const struct origin *origin, uint32_t parent_pid,
		 uint32_t parent_tid, GByteArray *out)
{
	const struct task_record task = { .pid = origin->pid,
					  .tid = origin->tid,
					  .parent_pid = parent_pid,
					  .parent_tid = parent_tid,
					  .time = origin->time };

	task_record_write(out, PERF_RECORD_EXIT, &task, origin);
	forget_thread(viewer, origin->tid);
}

uint64_t viewer_cgroup(Viewer *viewer, const struct origin *origin,
		       const struct cgroup_record *cgroup, GByteArray *out)
{
	uint64_t *id = g_hash_table_lookup(viewer->cgroups, cgroup->path);

	if (id)
		return *id;
	id = g_memdup2(&cgroup->id, sizeof(*id));
	while (*id == 0 || g_hash_table_contains(viewer->cgroup_ids, id))
		*id = viewer->spare_cgroup_id++;
	g_hash_table_add(viewer->cgroup_ids, id);
	g_hash_table_insert(viewer->cgroups, g_strdup(cgroup->path), id);
	cgroup_record_write(out, &(struct cgroup_record){ *id, cgroup->path }, origin);
	return *id;
}

static size_t threads_memory(const Viewer *viewer)
{
	return (size_t)g_hash_table_size(viewer->threads) * THREAD_BYTES +
	       viewer->range_count * 2 * sizeof(struct range);
}

void viewer_trim(Viewer *viewer)
{
	if (threads_memory(viewer) > THREADS_BYTES_MAX)
		g_hash_table_remove_all(viewer->threads);
}

size_t viewer_memory(const Viewer *viewer)
{
	return threads_memory(viewer) + (size_t)g_hash_table_size(viewer->cgroups) * CGROUP_BYTES;
}
