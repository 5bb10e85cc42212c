#include "collector/export/perf_data/reader_state.h"

#include <xxhash.h>

#include "shared/lower_bound.h"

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
	ReaderState *reader;
	uint32_t pid;
	uint64_t generation; /* that of its leader when it was told */
	char *comm;          /* NULL until named */
	GArray *ranges;      /* of a leader: struct range, in order, apart */
};

struct reader_state {
	GHashTable *threads; /* by tid */
	size_t range_count;
	uint64_t lowest, highest; /* no range has ever reached past these */
	uint64_t epoch;
	struct reader_options options;
	GHashTable *cgroups;    /* ids by path */
	GHashTable *cgroup_ids; /* the same ids, as a set */
	uint64_t spare_cgroup_id;
};

static void known_thread_free(void *data)
{
	struct known_thread *thread = data;

	if (thread->ranges) {
		thread->reader->range_count -= thread->ranges->len;
		g_array_unref(thread->ranges);
	}
	thread->reader->epoch++;
	g_free(thread->comm);
	g_free(thread);
}

ReaderState *reader_state_new(struct reader_options options)
{
	ReaderState *reader = g_new0(ReaderState, 1);

	reader->threads = g_hash_table_new_full(NULL, NULL, NULL, known_thread_free);
	reader->lowest = UINT64_MAX;
	reader->epoch = 1;
	reader->options = options;
	reader->cgroups = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	reader->cgroup_ids = g_hash_table_new(g_int64_hash, g_int64_equal);
	reader->spare_cgroup_id = UINT64_C(1) << 48;
	return reader;
}

void reader_state_free(ReaderState *reader)
{
	if (!reader)
		return;
	g_hash_table_unref(reader->threads);
	g_hash_table_unref(reader->cgroup_ids);
	g_hash_table_unref(reader->cgroups);
	g_free(reader);
}

uint64_t reader_state_epoch(const ReaderState *reader)
{
	return reader->epoch;
}

static struct known_thread *find_thread(const ReaderState *reader, uint32_t tid)
{
	return g_hash_table_lookup(reader->threads, GUINT_TO_POINTER(tid));
}

static void forget_thread(ReaderState *reader, uint32_t tid)
{
	g_hash_table_remove(reader->threads, GUINT_TO_POINTER(tid));
}

/* A FORK makes perf replace whatever had the tid. With FORK_EXEC it copies no mappings. */
static struct known_thread *announce_fork(ReaderState *reader, const struct sample_id *sample_id,
					  struct task_record fork,
					  const struct known_thread *leader, GByteArray *out)
{
	const struct known_thread *parent = find_thread(reader, fork.parent_tid);
	struct known_thread *thread = g_new0(struct known_thread, 1);

	/* perf drops a thread that contradicts the record. */
	if (parent && parent->pid != fork.parent_pid)
		forget_thread(reader, fork.parent_tid);
	fork.misc = PERF_RECORD_MISC_FORK_EXEC;
	fork.time = sample_id->time;
	task_record_write(out, PERF_RECORD_FORK, &fork, sample_id);

	thread->reader = reader;
	thread->pid = fork.pid;
	thread->generation = leader ? leader->generation : ++reader->epoch;
	if (!leader)
		thread->ranges = g_array_new(false, false, sizeof(struct range));
	g_hash_table_insert(reader->threads, GUINT_TO_POINTER(fork.tid), thread);
	return thread;
}

static struct known_thread *need_leader(ReaderState *reader, const struct sample_id *sample_id,
					GByteArray *out)
{
	struct known_thread *leader = find_thread(reader, sample_id->pid);
	bool from_idle = reader->options.forks_from_idle && sample_id->pid != 0;
	uint32_t nobody = sample_id->pid == PERF_NO_ID || from_idle ? 0 : PERF_NO_ID;
	const struct task_record fork = { .pid = sample_id->pid,
					  .tid = sample_id->pid,
					  .parent_pid = nobody,
					  .parent_tid = nobody };

	if (leader && leader->pid == sample_id->pid)
		return leader;
	if (reader->options.clears_processes && sample_id->pid && sample_id->pid != PERF_NO_ID)
		reader_state_unmap_all(sample_id, out);
	return announce_fork(reader, sample_id, fork, NULL, out);
}

static struct known_thread *announce_thread(ReaderState *reader, const struct sample_id *sample_id,
					    GByteArray *out)
{
	const struct task_record fork = { .pid = sample_id->pid,
					  .tid = sample_id->tid,
					  .parent_pid = sample_id->pid,
					  .parent_tid = sample_id->pid };

	return announce_fork(reader, sample_id, fork, need_leader(reader, sample_id, out), out);
}

uint64_t reader_state_name_thread(ReaderState *reader, const struct sample_id *sample_id,
				  const char *comm, bool exec, GByteArray *out)
{
	const struct known_thread *leader = find_thread(reader, sample_id->pid);

	/* perf keeps mappings across an exec, and an import does not: leave none to differ on. */
	if (exec && leader && leader->ranges && leader->ranges->len)
		reader_state_restart(reader, sample_id->pid);
	leader = need_leader(reader, sample_id, out);

	struct known_thread *thread = find_thread(reader, sample_id->tid);
	if (!thread || thread->generation != leader->generation)
		thread = announce_thread(reader, sample_id, out);
	if (exec || g_strcmp0(thread->comm, comm) != 0) {
		comm_record_write(
			out, &(struct comm_record){ sample_id->pid, sample_id->tid, exec, comm },
			sample_id);
		g_free(thread->comm);
		thread->comm = g_strdup(comm);
		reader->epoch++;
	}
	return thread->generation;
}

static bool range_ends_by(const void *range, const void *address)
{
	return ((const struct range *)range)->end <= *(const uint64_t *)address;
}

/* The first range that ends past address, or NULL. Sets *index to its index. */
static const struct range *range_after(const GArray *ranges, uint64_t address, unsigned *index)
{
	*index = lower_bound(ranges, sizeof(struct range), &address, range_ends_by);
	return *index < ranges->len ? &g_array_index(ranges, struct range, *index) : NULL;
}

static struct range range_of(const struct mmap_record *mmap)
{
	uint64_t identity = XXH3_64bits_withSeed(&mmap->module, sizeof(mmap->module),
						 mmap->pgoff ^ mmap->inode);

	return (struct range){ mmap->start, mmap->start + mmap->size,
			       XXH3_64bits_withSeed(mmap->path, strlen(mmap->path), identity) };
}

bool reader_state_map(ReaderState *reader, const struct sample_id *sample_id,
		      const struct mmap_record *mmap, GByteArray *out)
{
	GArray *ranges = find_thread(reader, sample_id->pid)->ranges;
	const struct range wanted = range_of(mmap);
	unsigned index;
	const struct range *next = range_after(ranges, wanted.start, &index);

	if (next && next->start < wanted.end)
		return memcmp(next, &wanted, sizeof(wanted)) == 0;
	g_array_insert_val(ranges, index, wanted);
	reader->range_count++;
	reader->lowest = MIN(reader->lowest, wanted.start);
	reader->highest = MAX(reader->highest, wanted.end);
	mmap_record_write(out, mmap, sample_id);
	return true;
}

bool reader_state_is_unmapped(const ReaderState *reader, const struct sample_id *sample_id,
			      uint64_t address)
{
	/* Stacks without frame pointers are full of words that are no addresses at all. */
	if (address < reader->lowest || address >= reader->highest)
		return true;

	unsigned index;
	const struct range *next =
		range_after(find_thread(reader, sample_id->pid)->ranges, address, &index);

	return !next || next->start > address;
}

void reader_state_restart(ReaderState *reader, uint32_t pid)
{
	forget_thread(reader, pid);
}

/* One mapping replaces them all. A second, where no code can be, overlaps its end and evicts it. */
void reader_state_unmap_all(const struct sample_id *sample_id, GByteArray *out)
{
	struct mmap_record mmap = { .misc = PERF_RECORD_MISC_USER,
				    .pid = sample_id->pid,
				    .tid = sample_id->tid,
				    .size = USER_SPACE_END + 1,
				    .path = "//anon" };

	mmap_record_write(out, &mmap, sample_id);
	mmap.start = USER_SPACE_END;
	mmap.size = 2;
	mmap_record_write(out, &mmap, sample_id);
}

void reader_state_fork(ReaderState *reader, const struct sample_id *sample_id, uint32_t parent_pid,
		       uint32_t parent_tid, GByteArray *out)
{
	const struct task_record fork = { .pid = sample_id->pid,
					  .tid = sample_id->tid,
					  .parent_pid = parent_pid,
					  .parent_tid = parent_tid };

	if (sample_id->pid != sample_id->tid)
		announce_thread(reader, sample_id, out);
	else if (parent_pid != sample_id->pid)
		announce_fork(reader, sample_id, fork, NULL, out);
}

void reader_state_exit(ReaderState *reader, const struct sample_id *sample_id, uint32_t parent_pid,
		       uint32_t parent_tid, GByteArray *out)
{
	const struct task_record task = { .pid = sample_id->pid,
					  .tid = sample_id->tid,
					  .parent_pid = parent_pid,
					  .parent_tid = parent_tid,
					  .time = sample_id->time };

	task_record_write(out, PERF_RECORD_EXIT, &task, sample_id);
	forget_thread(reader, sample_id->tid);
}

uint64_t reader_state_cgroup(ReaderState *reader, const struct sample_id *sample_id,
			     const struct cgroup_record *cgroup, GByteArray *out)
{
	uint64_t *id = g_hash_table_lookup(reader->cgroups, cgroup->path);

	if (id)
		return *id;
	id = g_memdup2(&cgroup->id, sizeof(*id));
	while (*id == 0 || g_hash_table_contains(reader->cgroup_ids, id))
		*id = reader->spare_cgroup_id++;
	g_hash_table_add(reader->cgroup_ids, id);
	g_hash_table_insert(reader->cgroups, g_strdup(cgroup->path), id);
	cgroup_record_write(out, &(struct cgroup_record){ *id, cgroup->path }, sample_id);
	return *id;
}

static size_t threads_memory(const ReaderState *reader)
{
	return (size_t)g_hash_table_size(reader->threads) * THREAD_BYTES +
	       reader->range_count * 2 * sizeof(struct range);
}

void reader_state_trim(ReaderState *reader)
{
	if (threads_memory(reader) > THREADS_BYTES_MAX)
		g_hash_table_remove_all(reader->threads);
}

size_t reader_state_memory(const ReaderState *reader)
{
	return threads_memory(reader) + (size_t)g_hash_table_size(reader->cgroups) * CGROUP_BYTES;
}
