/* The translator's work on samples: first what the reader needs to name one, then the sample. */
#include <sys/mman.h>

#include "collector/export/translator.h"
#include "collector/export/widen.h"
#include "shared/perf/alias.h"

enum {
	WORD = sizeof(uint64_t),
	CPUS_MAX = 1 << 13,
};

/* A sample on its way into the download. */
struct passage {
	Translator *translator;
	Feed *feed;
	const struct binding *binding;
	struct record record;
	struct sample sample;
	struct origin origin; /* with the download's pid and tid */
	struct recent_thread *thread;
	bool drops_cgroup; /* the record has one, and the download's event has not */
	GByteArray *out;
};

static void introduce_thread(struct passage *passage)
{
	const struct sample *sample = &passage->sample;
	Translator *translator = passage->translator;
	Feed *feed = passage->feed;
	struct recent_thread *recent = &feed->recent[sample->tid % RECENT_THREADS];

	if (recent->epoch != viewer_epoch(translator->viewer) || recent->tid != sample->tid ||
	    recent->pid != sample->pid) {
		struct thread *thread = machine_thread(feed->machine, sample->pid, sample->tid);
		uint64_t life = translate_thread(translator, feed, thread, false, &passage->origin,
						 passage->out);

		*recent = (struct recent_thread){ .epoch = viewer_epoch(translator->viewer),
						  .pid = sample->pid,
						  .tid = sample->tid,
						  .merged_pid = passage->origin.pid,
						  .merged_tid = passage->origin.tid,
						  .life = life,
						  .process = thread->process };
	}
	passage->thread = recent;
	passage->origin.pid = recent->merged_pid;
	passage->origin.tid = recent->merged_tid;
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

static bool tell_mapping(struct passage *passage, const struct mapping *mapping)
{
	const struct translator_options *options = &passage->translator->options;
	struct mmap_record mmap = mapping_record(mapping, passage->origin.pid);
	const char *path = mapping_shown_path(mapping);
	g_autofree char *alias = NULL;
	bool clashes = false;

	mmap.tid = passage->origin.tid;
	mmap.misc = PERF_RECORD_MISC_USER;
	mmap.path = path;
	if (mapping->module.kind != MODULE_JIT && needs_alias(passage->translator, mapping)) {
		mmap.path = alias = file_alias(path, &mapping->module);
		mmap.pgoff = mapping->start - mapping_bias(mapping);
	}
	if (mapping->module.size) {
		/* perf finds symbols.tar's files by nothing but a build-id. */
		mmap.module.kind = MODULE_BUILD_ID;
		mmap.flags &= ~(uint32_t)MAP_HUGETLB;
		clashes = namesakes_clash(passage->translator->namesakes, &mapping->module, path);
		if (clashes)
			mmap.pgoff += offset_alias(&mapping->module);
	} else if (!mmap.inode) {
		/* Or perf takes it for any other file of that path. */
		mmap.inode = 1;
	}
	if (options->hit)
		options->hit(options->context, &mapping->module, path, clashes);
	return viewer_map(passage->translator->viewer, &passage->origin, &mmap, passage->out);
}

static bool tell_address(struct passage *passage, uint64_t address)
{
	struct mapping *mapping = process_find_mapping(passage->thread->process, address);

	if (!mapping)
		return viewer_is_unmapped(passage->translator->viewer, &passage->origin, address);
	if (mapping->mark != passage->thread->life && !tell_mapping(passage, mapping))
		return false;
	mapping->mark = passage->thread->life;

	struct recent_thread *thread = passage->thread;
	memmove(&thread->told[1], &thread->told[0], sizeof(thread->told) - sizeof(thread->told[0]));
	thread->told[0].start = mapping->start + 1;
	thread->told[0].size = mapping->end - thread->told[0].start;
	return true;
}

static inline bool is_told(const struct recent_thread *thread, uint64_t address)
{
	for (unsigned i = 0; i < TOLD_RANGES; i++) {
		if (address - thread->told[i].start < thread->told[i].size)
			return true;
	}
	return false;
}

/* perf looks up a return address as it is, and an import the byte before it. */
static inline bool tell_frame(struct passage *passage, uint64_t address)
{
	if (G_LIKELY(is_told(passage->thread, address)))
		return true;
	return tell_address(passage, address) &&
	       (is_told(passage->thread, address) || tell_address(passage, address - 1));
}

static bool in_kernel(const struct sample *sample)
{
	return (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
}

/* False if the reader holds a stale mapping where one of the sample's addresses lies. */
static bool tell_frames(struct passage *passage)
{
	const struct sample *sample = &passage->sample;
	const struct span branches = sample_branch_entries(sample);
	bool kernel = false;

	if (!in_kernel(sample) && !tell_frame(passage, sample->ip))
		return false;
	for (size_t i = 0; i < sample_depth(sample); i++) {
		uint64_t entry = sample_entry(sample, i);

		if (callchain_is_marker(entry))
			kernel = entry == (uint64_t)PERF_CONTEXT_KERNEL;
		else if (!kernel && !tell_frame(passage, entry))
			return false;
	}
	for (size_t at = 0; at < branches.size; at += BRANCH_ENTRY_SIZE) {
		if (!tell_frame(passage, load_u64(branches.data + at)) ||
		    !tell_frame(passage, load_u64(branches.data + at + WORD)))
			return false;
	}
	return true;
}

static uint64_t tell_cgroup(struct passage *passage)
{
	Feed *feed = passage->feed;
	struct cgroup_record cgroup = { .id = passage->sample.cgroup };

	if (cgroup.id != feed->cgroup.id) {
		cgroup.path = machine_cgroup_path(feed->machine, cgroup.id);
		feed->cgroup.id = cgroup.id;
		feed->cgroup.merged_id =
			cgroup.path ? viewer_cgroup(passage->translator->viewer, &passage->origin,
						    &cgroup, passage->out)
				    : 0;
	}
	return feed->cgroup.merged_id;
}

static inline void move_address(const struct passage *passage, uint8_t *at)
{
	Feed *feed = passage->feed;
	uint64_t address = load_u64(at);

	if (address - feed->kernel_move.start < feed->kernel_move.size)
		address += feed->kernel_move.shift;
	else
		address = kernel_space_move(passage->translator->survey->kernels,
					    machine_kernel(feed->machine), address,
					    &feed->kernel_move);
	store_u64(at, address);
}

/* Where a field of the sample stands in its copy. */
static uint8_t *field_in(uint8_t *copy, const struct passage *passage, struct span field)
{
	return field.size ? copy + (field.data - passage->record.bytes.data) : NULL;
}

static void move_kernel_frames(const struct passage *passage, uint8_t *copy)
{
	const struct sample *sample = &passage->sample;
	const struct span entries = sample_branch_entries(sample);
	uint8_t *chain = field_in(copy, passage, sample->callchain);
	uint8_t *branches = field_in(copy, passage, entries);
	bool kernel = in_kernel(sample);

	if (kernel)
		move_address(passage, copy + NORMAL_SAMPLE_IP);
	for (size_t i = 0; i < sample_depth(sample); i++) {
		uint64_t entry = sample_entry(sample, i);

		if (callchain_is_marker(entry))
			kernel = entry == (uint64_t)PERF_CONTEXT_KERNEL;
		else if (kernel)
			move_address(passage, chain + i * WORD);
	}
	for (size_t at = 0; at < entries.size; at += WORD) {
		if (at % BRANCH_ENTRY_SIZE < 2 * WORD &&
		    !process_find_mapping(passage->thread->process, load_u64(branches + at)))
			move_address(passage, branches + at);
	}
}

/* perf script picks the format by the id that the payload starts with. */
static void set_format_id(const struct passage *passage, uint8_t *copy)
{
	const struct event *first =
		event_table_at(merged_events_formats(passage->translator->survey->events), 0);
	uint16_t id = passage->binding->format_id;

	if (first->tracepoint.big_endian)
		id = __builtin_bswap16(id);
	memcpy(field_in(copy, passage, passage->sample.raw), &id, sizeof(id));
}

static size_t written_size(const struct passage *passage)
{
	return passage->record.bytes.size - (passage->drops_cgroup ? WORD : 0);
}

static void write_sample(const struct passage *passage, uint64_t id, uint64_t cgroup)
{
	const struct sample *sample = &passage->sample;
	const struct span bytes = { passage->record.bytes.data, written_size(passage) };
	uint8_t *copy = put_space(passage->out, bytes.size);

	memcpy(copy, bytes.data, bytes.size);
	if (passage->drops_cgroup) {
		const uint16_t size = bytes.size;

		memcpy(copy + offsetof(struct perf_event_header, size), &size, sizeof(size));
		/* Only they follow the cgroup. */
		if (sample->page_sizes.size)
			memcpy(copy + size - sample->page_sizes.size, sample->page_sizes.data,
			       sample->page_sizes.size);
	}
	store_u64(copy + NORMAL_SAMPLE_ID, id);
	store_u32(copy + NORMAL_SAMPLE_PID,
		  sample->pid == PERF_NO_ID ? PERF_NO_ID : passage->origin.pid);
	store_u32(copy + NORMAL_SAMPLE_TID, passage->origin.tid);
	store_u64(copy + NORMAL_SAMPLE_TIME, passage->origin.time);
	if (sample->cgroup && !passage->drops_cgroup)
		store_u64(copy + bytes.size - sample->page_sizes.size - WORD, cgroup);
	if (passage->binding->format_id && sample->raw.size >= sizeof(uint16_t))
		set_format_id(passage, copy);
	move_kernel_frames(passage, copy);
}

/* Goes on with a copy in the layout of the download's event. */
static struct error *widen(struct passage *passage, uint64_t id)
{
	GByteArray *scratch = g_byte_array_set_size(passage->translator->scratch, 0);

	passage->sample.id = id;
	TRY(sample_write_wide(scratch, &passage->sample, passage->binding->event));
	passage->record.bytes = span_of_array(scratch);
	return sample_parse(merged_events_table(passage->translator->survey->events),
			    &passage->record, &passage->sample);
}

static void summary_add(struct summary *summary, const struct origin *origin)
{
	summary->first_sample_ns = summary->first_sample_ns ?: origin->time;
	summary->last_sample_ns = origin->time;
	if (origin->cpu < CPUS_MAX)
		summary->cpus = MAX(summary->cpus, origin->cpu + 1);
}

struct error *translate_sample(Translator *translator, Feed *feed, const struct record *record,
			       uint64_t time, GByteArray *out)
{
	struct passage passage; /* clearing it for every sample would show in a profile */

	passage.translator = translator;
	passage.feed = feed;
	passage.record = *record;
	passage.out = out;
	TRY(sample_parse(feed->chunk->events, record, &passage.sample));
	passage.binding = g_ptr_array_index(feed->bindings, passage.sample.event->index);
	if (!passage.binding)
		return NULL;

	uint64_t id = binding_id(passage.binding, passage.sample.id);
	if (!attr_same_layout(&passage.sample.event->attr, &passage.binding->event->attr))
		TRY(widen(&passage, id));
	passage.drops_cgroup = passage.sample.event->attr.sample_type &
			       ~passage.binding->event->attr.sample_type & PERF_SAMPLE_CGROUP;

	passage.origin = (struct origin){ .cpu = passage.sample.cpu, .time = time };
	introduce_thread(&passage);
	while (!tell_frames(&passage)) {
		viewer_unmap_all(&passage.origin, out);
		viewer_restart(translator->viewer, passage.origin.pid);
		introduce_thread(&passage);
	}

	uint64_t cgroup = passage.drops_cgroup ? 0 : tell_cgroup(&passage);
	summary_add(&translator->summary, &passage.origin);
	if (translator->only_measures)
		translator->summary.unwritten_bytes += written_size(&passage);
	else
		write_sample(&passage, id, cgroup);
	return NULL;
}
