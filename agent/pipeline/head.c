#include "agent/pipeline/head.h"

#include "agent/pipeline/evictor.h"
#include "agent/pipeline/head_tasks.h"
#include "shared/perf/mapping_cache.h"

/* A mapping's mark: the last chunk that sampled it, and for the kernel's the last that knew it. */
#define MARK_SAMPLED UINT64_C(0xffffffff)
#define MARK_KNOWN_SHIFT 32

enum {
	EMITTED_MAPPINGS = 1024,
	WHOLE_HEADS_MAPPINGS_MAX = 1 << 16, /* part of the definition of whole heads */
};

/* A mapping that the reader has while the process's mappings have this version. */
struct emitted_mapping {
	uint64_t version, start;
};

/* Addresses of one sample that need no second lookup. */
struct known_range {
	uint64_t start, size;
};

struct head {
	struct head_options options;
	Machine *machine;
	struct process *kernel; /* the machine's */
	HeadTasks *tasks;
	Evictor *evictor;
	uint64_t chunk;
	GByteArray *records;
	GByteArray *image;   /* the kernel's own mapping, which perf wants before its modules' */
	bool kernel_emitted; /* the reader has all of the kernel's mappings */
	bool kernel_touched; /* a frame fell between them, or a record replaced one */
	struct mapping_cache sampled; /* in the open chunk, so the reader has them */
	struct emitted_mapping emitted[EMITTED_MAPPINGS];
	GHashTable *cgroups; /* the ids that the reader has, or whose path is unknown */
	uint64_t last_cgroup;
};

Head *head_new(const struct head_options *options)
{
	Head *head = g_new0(Head, 1);
	head->options = *options;
	head->machine = machine_new();
	head->kernel = machine_kernel(head->machine);
	head->chunk = 1;
	head->records = g_byte_array_new();
	head->image = g_byte_array_new();
	head->tasks = head_tasks_new(head->machine, head->records, options->id, options->whole);
	if (options->whole)
		machine_limit_mappings(head->machine, WHOLE_HEADS_MAPPINGS_MAX);
	head->evictor = evictor_new(head->machine, &options->hooks);
	head->cgroups = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return head;
}

void head_free(Head *head)
{
	if (!head)
		return;
	head_tasks_free(head->tasks);
	evictor_free(head->evictor);
	machine_free(head->machine);
	g_byte_array_unref(head->records);
	g_byte_array_unref(head->image);
	g_hash_table_unref(head->cgroups);
	g_free(head);
}

Machine *head_machine(Head *head)
{
	return head->machine;
}

struct head_sizes head_sizes(const Head *head)
{
	size_t size = head->records->len + head->image->len;
	return (struct head_sizes){ size, size + head_tasks_size(head->tasks) };
}

static struct sample_id head_sample_id(const Head *head)
{
	return (struct sample_id){ .pid = PERF_NO_ID, .tid = PERF_NO_ID, .id = head->options.id };
}

/* Whether the reader had it already. */
static bool mark_known(const Head *head, struct mapping *mapping)
{
	bool known = head->kernel_emitted || mapping->mark >> MARK_KNOWN_SHIFT == head->chunk;
	mapping->mark = head->chunk << MARK_KNOWN_SHIFT | (mapping->mark & MARK_SAMPLED);
	return known;
}

static void emit_kernel_mapping(Head *head, struct mapping *mapping)
{
	if (!mapping || mark_known(head, mapping))
		return;
	struct mmap_record mmap = mapping_record(mapping, PERF_NO_ID);
	struct sample_id sample_id = head_sample_id(head);
	mmap_record_write(mapping_is_kernel_image(mapping) ? head->image : head->records, &mmap,
			  &sample_id);
}

static void emit_kernel(Head *head, bool modules)
{
	const struct process *kernel = machine_kernel(head->machine);
	for (struct mapping *mapping = NULL; (mapping = process_next_mapping(kernel, mapping));) {
		if (modules || mapping_is_kernel_image(mapping))
			emit_kernel_mapping(head, mapping);
	}
	head->kernel_emitted |= modules;
}

static void emit_user_mapping(Head *head, const struct process *process,
			      const struct mapping *mapping)
{
	struct emitted_mapping *emitted =
		&head->emitted[(process->version * 61 + mapping->mmap_version) % EMITTED_MAPPINGS];
	if (G_LIKELY(emitted->version == process->version && emitted->start == mapping->start))
		return;
	*emitted = (struct emitted_mapping){ process->version, mapping->start };
	if (!body_need_mapping(head->options.body, mapping->mmap_version))
		head_tasks_emit_mapping(head->tasks, process, mapping);
}

/* Gives the reader the address's mapping, and puts that into the cache. False if there is none. */
static bool search_frame(Head *head, struct process *process, uint64_t address)
{
	bool kernel = process == head->kernel;
	struct mapping *mapping = process_find_mapping(process, address);
	if (!mapping) {
		head->kernel_touched |= kernel;
		return false;
	}
	*mapping_cache_entry(&head->sampled, process, address) =
		cached_mapping_of(process, mapping);
	if (kernel)
		emit_kernel_mapping(head, mapping);
	else
		emit_user_mapping(head, process, mapping);
	if ((mapping->mark & MARK_SAMPLED) == head->chunk)
		return true;
	mapping->mark = (mapping->mark & ~MARK_SAMPLED) | head->chunk;
	const struct pipeline_hooks *hooks = &head->options.hooks;
	if (hooks->sampled)
		hooks->sampled(hooks->context, process->pid, mapping);
	return true;
}

static inline void look_up_frame(Head *head, struct process *process, struct known_range *range,
				 uint64_t address)
{
	const struct cached_mapping *cached = mapping_cache_entry(&head->sampled, process, address);
	if (G_UNLIKELY(!cached_mapping_holds(cached, process, address)) &&
	    !search_frame(head, process, address))
		return;
	*range = (struct known_range){ cached->start, cached->size };
}

static void follow_frames(Head *head, struct process *user, const struct sample *sample)
{
	bool in_kernel = (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
	struct process *process = in_kernel ? head->kernel : user;
	struct known_range range = { 0 };
	look_up_frame(head, process, &range, sample->ip);

	const struct span chain = sample->callchain;
	for (size_t at = 0; at < chain.size; at += sizeof(uint64_t)) {
		uint64_t entry = load_u64(chain.data + at);
		/* A return address is looked up less one, so both must lie in the range. */
		if (entry - range.start < range.size && entry != range.start)
			continue;
		if (callchain_is_marker(entry)) {
			struct process *next = entry == PERF_CONTEXT_KERNEL ? head->kernel : user;
			range.size = next == process ? range.size : 0;
			process = next;
			continue;
		}
		look_up_frame(head, process, &range, entry);
		if (G_UNLIKELY(entry - range.start - 1 >= range.size))
			look_up_frame(head, process, &range, entry - 1);
	}
}

static void follow_address(Head *head, struct process *user, uint64_t address)
{
	look_up_frame(head, user, &(struct known_range){ 0 }, address);
}

/* Readers name a sample's data address and the ends of its branches too. */
static void follow_other_addresses(Head *head, struct process *user, const struct sample *sample)
{
	if (sample->addr)
		follow_address(head, user, sample->addr);
	struct span entries = sample_branch_entries(sample);
	for (size_t at = 0; at < entries.size; at += BRANCH_ENTRY_SIZE) {
		follow_address(head, user, load_u64(entries.data + at));
		follow_address(head, user, load_u64(entries.data + at + sizeof(uint64_t)));
	}
}

/* Whether it is new to the chunk. */
static bool touch_cgroup(Head *head, uint64_t id)
{
	if (g_hash_table_contains(head->cgroups, &id))
		return false;
	g_hash_table_add(head->cgroups, g_memdup2(&id, sizeof(id)));
	evictor_use_cgroup(head->evictor, id);
	return true;
}

static void follow_cgroup(Head *head, uint64_t id, uint32_t pid)
{
	head->last_cgroup = id;
	if (id == 0 || !touch_cgroup(head, id))
		return;

	const struct pipeline_hooks *hooks = &head->options.hooks;
	const char *known = machine_cgroup_path(head->machine, id);
	g_autofree char *found =
		!known && hooks->cgroup_path ? hooks->cgroup_path(hooks->context, id, pid) : NULL;
	if (found)
		machine_set_cgroup(head->machine, id, found);
	struct cgroup_record cgroup = { id, known ?: found };
	struct sample_id sample_id = head_sample_id(head);
	if (cgroup.path)
		cgroup_record_write(head->records, &cgroup, &sample_id);
}

bool head_follow_sample(Head *head, const struct sample *sample)
{
	struct thread *thread = head_tasks_find_emitted(head->tasks, sample->pid, sample->tid);
	if (G_UNLIKELY(!thread)) {
		if (head_tasks_differ(head->tasks, sample->pid, sample->tid))
			return false;
		thread = head_tasks_sample(head->tasks, sample->pid, sample->tid);
	}
	follow_frames(head, thread->process, sample);
	if (G_UNLIKELY(sample->addr || sample->branches.size))
		follow_other_addresses(head, thread->process, sample);
	if (sample->cgroup != head->last_cgroup)
		follow_cgroup(head, sample->cgroup, sample->pid);
	return true;
}

/* The mapping that lies on both sides of the boundary, or NULL. */
static struct mapping *find_split(const struct process *process, uint64_t boundary)
{
	struct mapping *mapping = process_find_mapping(process, boundary);
	return mapping && mapping->start < boundary ? mapping : NULL;
}

static struct error *follow_kernel_mmap(Head *head, const struct record *record,
					const struct mmap_record *mmap)
{
	struct process *kernel = machine_kernel(head->machine);
	uint64_t start = mmap->start, end = start + MIN(mmap->size, UINT64_MAX - start);
	bool overlaps = process_overlaps(kernel, start, mmap->size);
	head->kernel_touched |= overlaps;
	if (overlaps && head->options.whole && !head->kernel_emitted)
		emit_kernel(head, true);

	/*
	 * The reader needs the mappings that the record splits, to be left with the same
	 * remainders.
	 */
	struct mapping *below = start < end ? find_split(kernel, start) : NULL;
	struct mapping *above = start < end ? find_split(kernel, end) : NULL;
	emit_kernel_mapping(head, below);
	emit_kernel_mapping(head, above);
	bool made[] = { below, start < end, above };
	uint64_t addresses[] = { start - 1, start, end };
	TRY(machine_apply(head->machine, record));
	for (size_t i = 0; i < G_N_ELEMENTS(made); i++) {
		struct mapping *piece = made[i] ? process_find_mapping(kernel, addresses[i]) : NULL;
		if (piece)
			mark_known(head, piece);
	}
	return NULL;
}

static struct error *follow_mmap(Head *head, const struct record *record, struct head_effect *out)
{
	struct mmap_record mmap;
	TRY(mmap_record_parse(record, &mmap));
	if (!mmap_is_host_code(&mmap))
		return NULL;
	if (mmap_is_kernel(&mmap))
		return follow_kernel_mmap(head, record, &mmap);
	out->fits = !head_tasks_differ(head->tasks, mmap.pid, mmap.tid);
	if (!out->fits)
		return NULL;

	const struct thread *known = machine_find_thread(head->machine, mmap.tid);
	out->only_maps = known && !known->process->superseded && known->process->pid == mmap.pid;
	head_tasks_mmap(head->tasks, mmap.pid, mmap.tid);
	TRY(machine_apply(head->machine, record));

	const struct process *process = machine_find_process(head->machine, mmap.pid);
	out->mmap_version = process->version;
	if (!head->options.whole)
		evictor_watch_process(head->evictor, process);
	return NULL;
}

static struct error *follow_comm(Head *head, const struct record *record, bool *fits)
{
	struct comm_record comm;
	TRY(comm_record_parse(record, &comm));
	*fits = !head_tasks_differ(head->tasks, comm.pid, comm.tid);
	if (!*fits)
		return NULL;
	head_tasks_comm(head->tasks, &comm);
	return machine_apply(head->machine, record);
}

static struct error *follow_fork(Head *head, const struct record *record, bool *fits)
{
	struct task_record fork;
	TRY(task_record_parse(record, &fork));
	/* The reader may still have a thread with the child's tid, which keeps a process alive. */
	*fits = !head_tasks_differ(head->tasks, fork.parent_pid, fork.parent_tid) &&
		!head_tasks_differ(head->tasks, PERF_NO_ID, fork.tid);
	if (!*fits)
		return NULL;
	head_tasks_fork(head->tasks, &fork);
	return machine_apply(head->machine, record);
}

static struct error *follow_exit(Head *head, const struct record *record, bool *fits)
{
	struct task_record exit;
	TRY(task_record_parse(record, &exit));
	*fits = !head_tasks_differ(head->tasks, PERF_NO_ID, exit.tid);
	if (!*fits)
		return NULL;
	head_tasks_exit(head->tasks, &exit);
	if (!head->options.keep_exited)
		return machine_apply(head->machine, record);

	struct thread *thread = machine_find_thread(head->machine, exit.tid);
	if (thread)
		thread->exited = true;
	return NULL;
}

struct error *head_follow_record(Head *head, const struct record *record, struct head_effect *out)
{
	struct cgroup_record cgroup;

	*out = (struct head_effect){ .fits = true };
	switch (record->type) {
	case PERF_RECORD_MMAP2:
		return follow_mmap(head, record, out);
	case PERF_RECORD_COMM:
		return follow_comm(head, record, &out->fits);
	case PERF_RECORD_FORK:
		return follow_fork(head, record, &out->fits);
	case PERF_RECORD_EXIT:
		return follow_exit(head, record, &out->fits);
	case PERF_RECORD_CGROUP:
		TRY(cgroup_record_parse(record, &cgroup));
		touch_cgroup(head, cgroup.id);
		return machine_apply(head->machine, record);
	default:
		return NULL;
	}
}

/* Whether a synthesized record changes the model, and whether the open chunk used that part. */
struct synthesized_effect {
	bool changes, touched;
};

static struct error *find_mmap_effect(Head *head, const struct record *record,
				      struct synthesized_effect *effect)
{
	struct mmap_record mmap;
	TRY(mmap_record_parse(record, &mmap));
	if (!mmap_is_host_code(&mmap))
		return NULL;

	bool kernel = mmap_is_kernel(&mmap);
	const struct process *process = kernel ? machine_kernel(head->machine)
					       : machine_find_process(head->machine, mmap.pid);
	const struct mapping *old = process ? process_find_mapping(process, mmap.start) : NULL;
	/* /proc shows a deleted file under another path, and may show no id for it. */
	effect->changes = !old || old->end - mmap.start < mmap.size ||
			  old->pgoff - old->start != mmap.pgoff - mmap.start ||
			  (mmap.module.kind == MODULE_UNIDENTIFIED
				   ? strcmp(old->path, mmap.path) != 0
				   : memcmp(&old->module, &mmap.module, sizeof(mmap.module)) != 0);
	effect->touched =
		kernel ? head->kernel_touched || process_overlaps(process, mmap.start, mmap.size)
		       : head_tasks_touched(head->tasks, mmap.pid, mmap.tid);
	return NULL;
}

static struct error *find_comm_effect(Head *head, const struct record *record,
				      struct synthesized_effect *effect)
{
	struct comm_record comm;
	TRY(comm_record_parse(record, &comm));
	const struct thread *old = machine_find_thread(head->machine, comm.tid);
	effect->changes = comm.exec || !old || !old->named || old->process->superseded ||
			  old->process->pid != comm.pid || strcmp(old->comm, comm.comm) != 0;
	effect->touched = head_tasks_touched(head->tasks, comm.pid, comm.tid);
	return NULL;
}

static struct error *find_cgroup_effect(Head *head, const struct record *record,
					struct synthesized_effect *effect)
{
	struct cgroup_record cgroup;
	TRY(cgroup_record_parse(record, &cgroup));
	effect->changes =
		g_strcmp0(machine_cgroup_path(head->machine, cgroup.id), cgroup.path) != 0;
	effect->touched = g_hash_table_contains(head->cgroups, &cgroup.id);
	evictor_use_cgroup(head->evictor, cgroup.id);
	return NULL;
}

struct error *head_apply_synthesized(Head *head, const struct record *record, bool *for_body)
{
	struct synthesized_effect effect = { 0 };
	if (record->type == PERF_RECORD_MMAP2)
		TRY(find_mmap_effect(head, record, &effect));
	else if (record->type == PERF_RECORD_COMM)
		TRY(find_comm_effect(head, record, &effect));
	else if (record->type == PERF_RECORD_CGROUP)
		TRY(find_cgroup_effect(head, record, &effect));
	*for_body = effect.changes && effect.touched;
	return effect.changes && !effect.touched ? machine_apply(head->machine, record) : NULL;
}

struct span head_finish(Head *head)
{
	emit_kernel(head, false);
	put_span(head->image, span_of_array(head->records));
	return span_of_array(head->image);
}

void head_reset(Head *head, uint64_t time)
{
	evictor_run(head->evictor, head_tasks_count(head->tasks), time);
	head_tasks_reset(head->tasks);
	memset(&head->sampled, 0, sizeof(head->sampled));
	memset(head->emitted, 0, sizeof(head->emitted));
	g_byte_array_set_size(head->records, 0);
	g_byte_array_set_size(head->image, 0);
	g_hash_table_remove_all(head->cgroups);
	head->last_cgroup = 0;
	head->kernel_emitted = head->kernel_touched = false;
	head->chunk++;
}
