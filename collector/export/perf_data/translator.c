#include "collector/export/perf_data/translator.h"

#include <sys/mman.h>
#include <xxhash.h>

#include "collector/export/perf_data/wide_pids.h"
#include "collector/export/perf_data/widen.h"
#include "shared/perf/alias.h"

enum {
	WORD = sizeof(uint64_t),
	CPUS_MAX = 1 << 13,
	PAGE_BITS = 12,
	PAGE_BYTES = 1 << PAGE_BITS,
};

Translator *translator_new(const Prescan *prescan, const struct translator_options *options)
{
	Translator *translator = g_new0(Translator, 1);

	translator->prescan = prescan;
	translator->options = *options;
	translator->all_threads = !replay_filters_samples(prescan->replay);
	translator->reader = reader_state_new(
		(struct reader_options){ .clears_processes = prescan->is_wide && prescan->has_jit,
					 .forks_from_idle = prescan->is_wide });
	if (prescan->is_wide) {
		translator->collisions = prescan->collisions;
		translator->has_vdso = prescan->has_vdso;
		translator->vdso = prescan->vdso;
	} else {
		translator->pids = pid_map_new();
		translator->collisions = dso_collisions_new(prescan->symbols);
	}
	translator->open_waits = open_waits_table_new();
	translator->scratch = g_byte_array_new();
	return translator;
}

void translator_free(Translator *translator)
{
	if (!translator)
		return;
	pid_map_free(translator->pids);
	reader_state_free(translator->reader);
	if (!translator->prescan->is_wide)
		dso_collisions_free(translator->collisions);
	g_hash_table_unref(translator->open_waits);
	g_byte_array_unref(translator->scratch);
	g_free(translator);
}

/* The idle task and "unknown" are the same on every host, unless their names tell hosts apart. */
static uint32_t merged_id(Translator *translator, const ChunkCursor *cursor, uint32_t id)
{
	if ((id == 0 || id == PERF_NO_ID) && !translator->options.tag_hosts)
		return id;
	if (!translator->pids)
		return wide_pids_make_own(id);
	return pid_map_translate(translator->pids, cursor->stream->pid_space, id);
}

/* Makes sure that the reader knows the thread by its name. Sets sample_id's pid and tid. */
static uint64_t translate_thread(Translator *translator, const ChunkCursor *cursor,
				 struct thread *thread, bool exec, struct sample_id *sample_id,
				 GByteArray *out)
{
	char tagged[COMM_SIZE + 1 + HOST_NAME_MAX_SIZE];
	const char *comm = thread->comm;

	if (translator->options.tag_hosts) {
		g_snprintf(tagged, sizeof(tagged), "%s@%s", comm, cursor->stream->stream->host);
		comm = tagged;
	}
	thread->mark = true;
	sample_id->pid = merged_id(translator, cursor, thread->process->pid);
	sample_id->tid = merged_id(translator, cursor, thread->tid);
	return reader_state_name_thread(translator->reader, sample_id, comm, exec, out);
}

/* If the selection picks threads, only those with a sample get their FORK, EXIT and SWITCH. */
static bool follows(const Translator *translator, const ChunkCursor *cursor, uint32_t tid)
{
	const struct thread *thread = machine_find_thread(cursor->machine, tid);

	return translator->all_threads || (thread && thread->mark);
}

static struct error *translate_comm(Translator *translator, ChunkCursor *cursor,
				    const struct record *record, struct sample_id *sample_id,
				    GByteArray *out)
{
	struct comm_record comm;

	TRY(comm_record_parse(record, &comm));
	if (translator->all_threads)
		translate_thread(translator, cursor,
				 machine_thread(cursor->machine, comm.pid, comm.tid), comm.exec,
				 sample_id, out);
	return NULL;
}

static struct error *translate_task(Translator *translator, const ChunkCursor *cursor,
				    const struct record *record, struct sample_id *sample_id,
				    GByteArray *out)
{
	struct task_record task;

	TRY(task_record_parse(record, &task));
	if (!follows(translator, cursor, task.tid))
		return NULL;
	sample_id->pid = merged_id(translator, cursor, task.pid);
	sample_id->tid = merged_id(translator, cursor, task.tid);

	uint32_t parent_pid = merged_id(translator, cursor, task.parent_pid);
	uint32_t parent_tid = merged_id(translator, cursor, task.parent_tid);
	if (record->type == PERF_RECORD_FORK)
		reader_state_fork(translator->reader, sample_id, parent_pid, parent_tid, out);
	else
		reader_state_exit(translator->reader, sample_id, parent_pid, parent_tid, out);
	return NULL;
}

static void translate_switch(Translator *translator, ChunkCursor *cursor,
			     const struct record *record, struct sample_id *sample_id,
			     GByteArray *out)
{
	struct cursor fields = record_fields(record);

	if (!follows(translator, cursor, sample_id->tid))
		return;

	/* Unlike a sample, it must not start a thread that the API does not know. */
	struct thread *thread = machine_find_thread(cursor->machine, sample_id->tid);
	if (thread) {
		translate_thread(translator, cursor, thread, false, sample_id, out);
	} else {
		sample_id->pid = merged_id(translator, cursor, sample_id->pid);
		sample_id->tid = merged_id(translator, cursor, sample_id->tid);
	}

	size_t start = record_begin(out, record->type, record->misc);
	if (record->type == PERF_RECORD_SWITCH_CPU_WIDE) {
		put_u32(out, merged_id(translator, cursor, cursor_u32(&fields)));
		put_u32(out, merged_id(translator, cursor, cursor_u32(&fields)));
	}
	record_end(out, start, sample_id);
}

static void write_counter_record(const struct record *record, const struct counter_loss *loss,
				 GByteArray *out)
{
	size_t start = record_begin(out, record->type, record->misc);

	if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE) {
		put_u64(out, loss->sample_id.time);
		put_u64(out, loss->sample_id.id);
		put_u64(out, loss->sample_id.id);
	} else {
		if (record->type == PERF_RECORD_LOST)
			put_u64(out, loss->sample_id.id);
		put_u64(out, loss->count);
	}
	record_end(out, start, &loss->sample_id);
}

/* Translates loss and throttling, which belong to a counter. */
static struct error *translate_loss(Translator *translator, const ChunkCursor *cursor,
				    const struct record *record, uint64_t time, GByteArray *out)
{
	struct counter_loss loss;

	TRY(counter_loss_read(cursor->chunk, record, &loss));

	const struct binding *binding = g_ptr_array_index(cursor->bindings, loss.event->index);
	if (!binding)
		return NULL;
	loss.sample_id.pid = merged_id(translator, cursor, loss.sample_id.pid);
	loss.sample_id.tid = merged_id(translator, cursor, loss.sample_id.tid);
	loss.sample_id.time = time;
	loss.sample_id.id = binding_id(binding, loss.sample_id.id);
	write_counter_record(record, &loss, out);
	return NULL;
}

struct error *translate_sideband(Translator *translator, ChunkCursor *cursor,
				 const struct record *record, uint64_t time, GByteArray *out)
{
	const struct event *event = NULL;
	struct sample_id sample_id;

	if (record->type != PERF_RECORD_SWITCH && record->type != PERF_RECORD_SWITCH_CPU_WIDE)
		TRY(chunk_cursor_apply(cursor, record));
	/* They may be of any task, and name others. Samples announce all that a reader needs. */
	if (translator->prescan->selection->scopes_tasks)
		return NULL;
	TRY(trailer_read(cursor->chunk, record, &event, &sample_id));
	if (!prescan_covers(translator->prescan, time_map_apply(&cursor->map, sample_id.time)))
		return NULL;
	sample_id.time = time;
	sample_id.id = 0;

	switch (record->type) {
	case PERF_RECORD_COMM:
		return translate_comm(translator, cursor, record, &sample_id, out);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return translate_task(translator, cursor, record, &sample_id, out);
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		translate_switch(translator, cursor, record, &sample_id, out);
		return NULL;
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		return translate_loss(translator, cursor, record, time, out);
	default:
		/* Samples announce their mappings and cgroups. The rest cannot be merged. */
		return NULL;
	}
}

void translate_dropped(const Prescan *prescan, const struct prescan_stream *stream, uint64_t time,
		       GByteArray *out)
{
	const struct event *first = event_table_at(merged_events_table(prescan->events), 0);
	const struct sample_id sample_id = {
		.pid = PERF_NO_ID,
		.tid = PERF_NO_ID,
		.time = time,
		.id = stream->first_event ? binding_id(stream->first_event, 0)
					  : g_array_index(first->counters, struct counter, 0).id,
	};

	if (stream->stream->dropped_samples)
		lost_record_write(out, PERF_RECORD_LOST, stream->stream->dropped_samples,
				  &sample_id);
}

/* The state of translating one sample. */
struct sample_context {
	Translator *translator;
	ChunkCursor *cursor;
	const struct binding *binding;
	struct record record;
	struct sample sample;
	struct sample_id sample_id; /* with the download's pid and tid */
	struct recent_thread *thread;
	size_t kernel_depth; /* no entry from this one on follows a marker of the kernel */
	bool drops_cgroup;   /* the record has one, and the download's event has not */
	GByteArray *out;
};

static void introduce_thread(struct sample_context *context)
{
	const struct sample *sample = &context->sample;
	Translator *translator = context->translator;
	ChunkCursor *cursor = context->cursor;
	struct recent_thread *recent = &cursor->recent[sample->tid % RECENT_THREADS];

	if (recent->epoch != reader_state_epoch(translator->reader) || recent->tid != sample->tid ||
	    recent->pid != sample->pid) {
		struct thread *thread = machine_thread(cursor->machine, sample->pid, sample->tid);
		uint64_t generation = translate_thread(translator, cursor, thread, false,
						       &context->sample_id, context->out);

		const uint64_t identity[] = { cursor->number, thread->process->version,
					      generation };

		*recent = (struct recent_thread){ .epoch = reader_state_epoch(translator->reader),
						  .pid = sample->pid,
						  .tid = sample->tid,
						  .merged_pid = context->sample_id.pid,
						  .merged_tid = context->sample_id.tid,
						  .generation = generation,
						  .process = thread->process,
						  .salt = XXH3_64bits(identity, sizeof(identity)) };
	}
	context->thread = recent;
	context->sample_id.pid = recent->merged_pid;
	context->sample_id.tid = recent->merged_tid;
}

/* perf has one [vdso], and looks for no build-id behind anonymous memory or a perf map. */
static bool needs_alias(Translator *translator, const struct mapping *mapping)
{
	if (g_str_equal(mapping->path, "[vdso]")) {
		if (!translator->has_vdso)
			translator->vdso = mapping->module;
		translator->has_vdso = true;
		return memcmp(&translator->vdso, &mapping->module, sizeof(mapping->module)) != 0;
	}
	return mapping->module.size &&
	       (mapping_is_anonymous(mapping) || g_str_has_prefix(mapping->path, "/tmp/perf-") ||
		g_str_has_prefix(mapping->path, "/SYSV"));
}

static bool announce_mapping(struct sample_context *context, const struct mapping *mapping)
{
	const struct translator_options *options = &context->translator->options;
	struct mmap_record mmap = mapping_record(mapping, context->sample_id.pid);
	const char *path = mapping_shown_path(mapping);
	g_autofree char *alias = NULL;
	bool collides = false;

	mmap.tid = context->sample_id.tid;
	mmap.misc = PERF_RECORD_MISC_USER;
	mmap.path = path;
	if (mapping->module.kind != MODULE_JIT && needs_alias(context->translator, mapping)) {
		mmap.path = alias = file_alias(path, &mapping->module);
		mmap.pgoff = mapping->start - mapping_bias(mapping);
	}
	if (mapping->module.size) {
		/* perf finds symbols.tar's files by nothing but a build-id. */
		mmap.module.kind = MODULE_BUILD_ID;
		mmap.flags &= ~(uint32_t)MAP_HUGETLB;
		collides = dso_collisions_check(context->translator->collisions, &mapping->module,
						path);
		if (collides)
			mmap.pgoff += offset_alias(&mapping->module);
	} else if (!mmap.inode) {
		/* Without an inode, perf takes it for any other file of that path. */
		mmap.inode = 1;
	}
	if (options->on_file)
		options->on_file(options->context, &mapping->module, path, collides);
	return reader_state_map(context->translator->reader, &context->sample_id, &mmap,
				context->out);
}

static bool announce_address(struct sample_context *context, uint64_t address)
{
	struct mapping *mapping = process_find_mapping(context->thread->process, address);

	if (!mapping)
		return reader_state_is_unmapped(context->translator->reader, &context->sample_id,
						address);
	if (mapping->mark != context->thread->generation && !announce_mapping(context, mapping))
		return false;
	mapping->mark = context->thread->generation;

	struct recent_thread *thread = context->thread;
	memmove(&thread->announced[1], &thread->announced[0],
		sizeof(thread->announced) - sizeof(thread->announced[0]));
	thread->announced[0].start = mapping->start + 1;
	/* No marker may pass for an address in it. */
	uint64_t end = MIN(mapping->end, (uint64_t)PERF_CONTEXT_MAX);
	thread->announced[0].size = end - MIN(end, thread->announced[0].start);
	return true;
}

/* The index of the thread's range that holds the address, or ANNOUNCED_RANGES. */
static unsigned find_announced(const struct recent_thread *thread, uint64_t address)
{
	unsigned i = 0;

	while (i < ANNOUNCED_RANGES &&
	       address - thread->announced[i].start >= thread->announced[i].size)
		i++;
	return i;
}

/* The first address of a page has a tag of its own, since the byte before it lies elsewhere. */
static inline uint64_t page_tag(uint64_t salt, uint64_t address)
{
	return ((address >> PAGE_BITS) + ((address - 1) >> PAGE_BITS)) ^ salt;
}

static inline size_t slot_of(uint64_t tag)
{
	return tag * 0x9e3779b97f4a7c15 >> (64 - ANNOUNCED_BITS);
}

/* perf looks up a return address as it is, and an import the byte before it. */
__attribute__((noinline)) static bool announce_uncached(struct sample_context *context,
							uint64_t address)
{
	const struct recent_thread *thread = context->thread;
	uint64_t *tags = context->translator->announced;
	uint64_t tag = address ^ ~thread->salt;

	if (tags[slot_of(tag)] == tag)
		return true;

	unsigned index = find_announced(thread, address);
	if (index == ANNOUNCED_RANGES) {
		if (!announce_address(context, address))
			return false;
		index = find_announced(thread, address);
		if (index == ANNOUNCED_RANGES)
			return announce_address(context, address - 1);
	}

	/* A page that the mapping does not fill is cached address by address. */
	uint64_t second = (address >> PAGE_BITS << PAGE_BITS) + 1,
		 start = thread->announced[index].start;
	if (address < second ||
	    (second >= start && second - start + PAGE_BYTES - 1 <= thread->announced[index].size))
		tag = page_tag(thread->salt, address);
	tags[slot_of(tag)] = tag;
	return true;
}

static inline bool is_cached(const uint64_t *tags, uint64_t salt, uint64_t address)
{
	uint64_t tag = page_tag(salt, address);

	return tags[slot_of(tag)] == tag;
}

static inline bool announce_frame(struct sample_context *context, uint64_t address)
{
	return is_cached(context->translator->announced, context->thread->salt, address) ||
	       announce_uncached(context, address);
}

/* The index of the first entry from this one on that needs a closer look, or the depth. */
static inline size_t skip_announced(const struct sample_context *context, size_t index)
{
	const uint64_t *tags = context->translator->announced;
	const uint64_t salt = context->thread->salt;
	const struct sample *sample = &context->sample;
	const size_t depth = sample_depth(sample);

	while (index < depth && is_cached(tags, salt, sample_entry(sample, index)))
		index++;
	return index;
}

static bool in_kernel(const struct sample *sample)
{
	return (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
}

/* False if the reader holds a stale mapping where one of the sample's addresses lies. */
static bool announce_frames(struct sample_context *context)
{
	const struct sample *sample = &context->sample;
	const struct span branches = sample_branch_entries(sample);
	bool kernel = false;

	if (!in_kernel(sample) && !announce_frame(context, sample->ip))
		return false;
	context->kernel_depth = 0;
	for (size_t i = 0; i < sample_depth(sample);
	     i = kernel ? i + 1 : skip_announced(context, i + 1)) {
		uint64_t entry = sample_entry(sample, i);

		if (callchain_is_marker(entry))
			kernel = entry == (uint64_t)PERF_CONTEXT_KERNEL;
		else if (kernel)
			context->kernel_depth = i + 1;
		else if (!announce_frame(context, entry))
			return false;
	}
	for (size_t at = 0; at < branches.size; at += BRANCH_ENTRY_SIZE) {
		if (!announce_frame(context, load_u64(branches.data + at)) ||
		    !announce_frame(context, load_u64(branches.data + at + WORD)))
			return false;
	}
	return true;
}

static uint64_t announce_cgroup(struct sample_context *context)
{
	ChunkCursor *cursor = context->cursor;
	struct cgroup_record cgroup = { .id = context->sample.cgroup };

	if (cgroup.id != cursor->cgroup.id) {
		cgroup.path = machine_cgroup_path(cursor->machine, cgroup.id);
		cursor->cgroup.id = cgroup.id;
		/* All parts of a wide download must agree on an id without asking each other. */
		if (cgroup.path && context->translator->prescan->is_wide)
			cgroup.id = XXH3_64bits(cgroup.path, strlen(cgroup.path)) >> 1;
		cursor->cgroup.merged_id =
			cgroup.path
				? reader_state_cgroup(context->translator->reader,
						      &context->sample_id, &cgroup, context->out)
				: 0;
	}
	return cursor->cgroup.merged_id;
}

static inline void move_address(const struct sample_context *context, uint8_t *at)
{
	ChunkCursor *cursor = context->cursor;
	uint64_t address = load_u64(at);

	if (address - cursor->kernel_move.start < cursor->kernel_move.size)
		address += cursor->kernel_move.shift;
	else
		address = kernel_space_move(context->translator->prescan->kernels,
					    machine_kernel(cursor->machine), address,
					    &cursor->kernel_move);
	store_u64(at, address);
}

/* Where a field of the sample stands in its copy. */
static uint8_t *field_in(uint8_t *copy, const struct sample_context *context, struct span field)
{
	return field.size ? copy + (field.data - context->record.bytes.data) : NULL;
}

static void move_kernel_frames(const struct sample_context *context, uint8_t *copy)
{
	const struct sample *sample = &context->sample;
	const struct span entries = sample_branch_entries(sample);
	uint8_t *chain = field_in(copy, context, sample->callchain);
	uint8_t *branches = field_in(copy, context, entries);
	bool kernel = in_kernel(sample);

	if (kernel)
		move_address(context, copy + NORMAL_SAMPLE_IP);
	for (size_t i = 0; i < sample_depth(sample) && (kernel || i < context->kernel_depth); i++) {
		uint64_t entry = sample_entry(sample, i);

		if (callchain_is_marker(entry))
			kernel = entry == (uint64_t)PERF_CONTEXT_KERNEL;
		else if (kernel)
			move_address(context, chain + i * WORD);
	}
	for (size_t at = 0; at < entries.size; at += WORD) {
		if (at % BRANCH_ENTRY_SIZE < 2 * WORD &&
		    !process_find_mapping(context->thread->process, load_u64(branches + at)))
			move_address(context, branches + at);
	}
}

/* perf script picks the format by the id that the payload starts with. */
static void set_format_id(const struct sample_context *context, uint8_t *copy)
{
	const struct event *first =
		event_table_at(merged_events_formats(context->translator->prescan->events), 0);
	uint16_t id = context->binding->format_id;

	if (first->tracepoint.big_endian)
		id = __builtin_bswap16(id);
	memcpy(field_in(copy, context, context->sample.raw), &id, sizeof(id));
}

static size_t written_size(const struct sample_context *context)
{
	return context->record.bytes.size - (context->drops_cgroup ? WORD : 0);
}

static void write_sample(const struct sample_context *context, uint64_t id, uint64_t cgroup)
{
	const struct sample *sample = &context->sample;
	const struct span bytes = { context->record.bytes.data, written_size(context) };
	uint8_t *copy = put_space(context->out, bytes.size);

	memcpy(copy, bytes.data, bytes.size);
	if (context->drops_cgroup) {
		const uint16_t size = bytes.size;

		memcpy(copy + offsetof(struct perf_event_header, size), &size, sizeof(size));
		/* The page sizes are the only fields after the cgroup. */
		if (sample->page_sizes.size)
			memcpy(copy + size - sample->page_sizes.size, sample->page_sizes.data,
			       sample->page_sizes.size);
	}
	store_u64(copy + NORMAL_SAMPLE_ID, id);
	store_u32(copy + NORMAL_SAMPLE_PID,
		  sample->pid == PERF_NO_ID ? PERF_NO_ID : context->sample_id.pid);
	store_u32(copy + NORMAL_SAMPLE_TID, context->sample_id.tid);
	store_u64(copy + NORMAL_SAMPLE_TIME, context->sample_id.time);
	if (sample->cgroup && !context->drops_cgroup)
		store_u64(copy + bytes.size - sample->page_sizes.size - WORD, cgroup);
	if (context->binding->format_id && sample->raw.size >= sizeof(uint16_t))
		set_format_id(context, copy);
	if (misc_wait_state(sample->misc) && attr_has_wait_details(&sample->event->attr))
		store_u64(field_in(copy, context, sample->details),
			  open_waits_follow(context->translator->open_waits, sample,
					    context->sample_id.tid, context->sample_id.time));
	move_kernel_frames(context, copy);
}

/* Goes on with a copy in the layout of the download's event. */
static struct error *widen(struct sample_context *context, uint64_t id)
{
	GByteArray *scratch = g_byte_array_set_size(context->translator->scratch, 0);

	context->sample.id = id;
	TRY(sample_write_wide(scratch, &context->sample, context->binding->event));
	context->record.bytes = span_of_array(scratch);
	return sample_parse(merged_events_table(context->translator->prescan->events),
			    &context->record, &context->sample);
}

static void summary_add(struct sample_summary *summary, const struct sample_id *sample_id)
{
	summary->first_sample_ns = summary->first_sample_ns ?: sample_id->time;
	summary->last_sample_ns = sample_id->time;
	if (sample_id->cpu < CPUS_MAX)
		summary->cpus = MAX(summary->cpus, sample_id->cpu + 1);
}

struct error *translate_sample(Translator *translator, ChunkCursor *cursor,
			       const struct record *record, uint64_t time, GByteArray *out)
{
	struct sample_context context; /* clearing it for every sample would show in a profile */

	context.translator = translator;
	context.cursor = cursor;
	context.record = *record;
	context.out = out;
	TRY(sample_parse(cursor->chunk->events, record, &context.sample));
	context.binding = g_ptr_array_index(cursor->bindings, context.sample.event->index);
	if (!context.binding)
		return NULL;

	uint64_t id = binding_id(context.binding, context.sample.id);
	if (!attr_same_layout(&context.sample.event->attr, &context.binding->event->attr))
		TRY(widen(&context, id));
	context.drops_cgroup = context.sample.event->attr.sample_type &
			       ~context.binding->event->attr.sample_type & PERF_SAMPLE_CGROUP;

	context.sample_id = (struct sample_id){ .cpu = context.sample.cpu, .time = time };
	introduce_thread(&context);
	while (!announce_frames(&context)) {
		reader_state_unmap_all(&context.sample_id, out);
		reader_state_restart(translator->reader, context.sample_id.pid);
		introduce_thread(&context);
	}

	uint64_t cgroup = context.drops_cgroup ? 0 : announce_cgroup(&context);
	summary_add(&translator->summary, &context.sample_id);
	if (translator->only_measures)
		translator->summary.unwritten_bytes += written_size(&context);
	else
		write_sample(&context, id, cgroup);
	return NULL;
}
