#include "agent/pipeline/jit_frames.h"

#include <sys/mman.h>

#include "agent/pipeline/normal_form.h"
#include "agent/symbols/jit/runtime.h"

enum {
	VERDICTS = 1024,
	/* In a process with more, looking up each frame is cheaper than a search for JIT memory. */
	SEARCHED_MAPPINGS_MAX = 512,
};

/* Whether a process may have JIT memory while its mappings have this version. */
struct verdict {
	uint64_t version;
	bool has_jit;
};

struct jit_frames {
	Jit *jit;
	Machine *machine;
	struct sink next;
	GByteArray *record;
	struct verdict verdicts[VERDICTS];
};

/* A sample on its way through. */
struct passage {
	JitFrames *frames;
	const struct sample *sample;
	const struct process *process; /* NULL if it has gone meanwhile */
	bool begun;
	struct jit_sample jit;
};

JitFrames *jit_frames_new(Jit *jit, Machine *machine, struct sink next)
{
	JitFrames *frames = g_new0(JitFrames, 1);
	frames->jit = jit;
	frames->machine = machine;
	frames->next = next;
	frames->record = g_byte_array_new();
	return frames;
}

void jit_frames_free(JitFrames *frames)
{
	if (!frames)
		return;
	g_byte_array_unref(frames->record);
	g_free(frames);
}

static bool has_jit_memory(JitFrames *frames, const struct process *process)
{
	struct verdict *verdict = &frames->verdicts[process->version % VERDICTS];
	if (G_LIKELY(verdict->version == process->version))
		return verdict->has_jit;
	*verdict = (struct verdict){ process->version,
				     process->mappings.count > SEARCHED_MAPPINGS_MAX };
	for (const struct mapping *at = NULL;
	     !verdict->has_jit && (at = process_next_mapping(process, at));)
		verdict->has_jit = jit_covers(frames->jit, at);
	return verdict->has_jit;
}

static bool maps_as(const struct mapping *mapping, const struct module_id *module, uint64_t shift)
{
	return memcmp(&mapping->module, module, sizeof(*module)) == 0 &&
	       mapping->pgoff - mapping->start == shift;
}

/* Whether the present generation has set it apart from the memory around it. */
static bool is_split_off(const struct passage *passage, const struct mapping *mapping)
{
	const struct module_id *module = generation_module(passage->jit.generation);
	return maps_as(mapping, &passage->jit.blank, 0) ||
	       (memcmp(&mapping->module, module, sizeof(*module)) == 0 &&
		mapping->pgoff != mapping->start);
}

static const struct mapping *find_joinable(const struct passage *passage, uint64_t address)
{
	const struct mapping *mapping = process_find_mapping(passage->process, address);
	return mapping && jit_covers(passage->frames->jit, mapping) &&
			       !is_split_off(passage, mapping)
		       ? mapping
		       : NULL;
}

/* Joins the pieces that earlier generations have left, so that they do not pile up. */
static struct code_range widen(const struct passage *passage, struct code_range range)
{
	for (const struct mapping *at;
	     range.start && (at = find_joinable(passage, range.start - 1));)
		range.start = at->start;
	for (const struct mapping *at; (at = find_joinable(passage, range.end));)
		range.end = at->end;
	return range;
}

static struct error *map_range(struct passage *passage, struct code_range range,
			       const struct module_id *module, uint64_t shift)
{
	const struct sample *sample = passage->sample;
	JitFrames *frames = passage->frames;
	/* By this path, stock perf reads the process's map for a chunk. */
	struct mmap_record mmap = {
		.misc = PERF_RECORD_MISC_USER,
		.pid = sample->pid,
		.tid = sample->tid,
		.start = range.start,
		.size = range.end - range.start,
		.pgoff = range.start + shift,
		.prot = PROT_READ | PROT_EXEC,
		.flags = MAP_PRIVATE,
		.module = *module,
		.path = "//anon",
	};
	struct origin origin = { .pid = sample->pid,
				 .tid = sample->tid,
				 .cpu = sample->cpu,
				 .time = sample->time,
				 .id = sample->id };
	mmap_record_write(g_byte_array_set_size(frames->record, 0), &mmap, &origin);
	struct item item = { ITEM_DESCRIPTION, sample->time, record_in(frames->record) };
	TRY(sink_take(&frames->next, &item));
	passage->process = machine_find_process(frames->machine, sample->pid);
	return NULL;
}

static struct error *place_in_generation(struct passage *passage, const struct mapping *mapping,
					 uint64_t address, bool is_return)
{
	const struct jit_sample *jit = &passage->jit;
	struct code_range whole = { mapping->start, mapping->end };
	struct code_place place =
		runtime_place(jit->runtime, address - is_return, passage->sample->time);
	const struct module_id *module =
		place.blank ? &jit->blank : generation_module(jit->generation);
	if (G_LIKELY(maps_as(mapping, module, place.shift)))
		return NULL;
	if (!place.blank && !place.shift && !is_split_off(passage, mapping))
		return map_range(passage, widen(passage, whole), module, 0);

	/* A return address may lie just past its function, and still decides the mapping. */
	place.range.end = MAX(place.range.end, address + 1);
	generation_count_split(jit->generation);
	return map_range(passage, code_range_clip(place.range, whole), module, place.shift);
}

static struct error *place_frame(struct passage *passage, uint64_t address, bool is_return)
{
	Jit *jit = passage->frames->jit;
	const struct mapping *mapping =
		passage->process ? process_find_mapping(passage->process, address) : NULL;
	if (!mapping || !jit_covers(jit, mapping))
		return NULL;
	if (!passage->begun)
		passage->jit = jit_begin_sample(jit, passage->process, passage->sample->time);
	passage->begun = true;
	if (passage->jit.runtime)
		return place_in_generation(passage, mapping, address, is_return && address);
	if (maps_as(mapping, &passage->jit.blank, 0) ||
	    (passage->jit.leave_anonymous && !mapping->module.size))
		return NULL;
	return map_range(passage, (struct code_range){ mapping->start, mapping->end },
			 &passage->jit.blank, 0);
}

static struct error *place_frames(struct passage *passage)
{
	const struct sample *sample = passage->sample;
	bool user = (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
	bool is_return = false;
	if (user)
		TRY(place_frame(passage, sample->ip, false));
	for (size_t i = 0; i < sample_depth(sample); i++) {
		uint64_t entry = sample_entry(sample, i);
		if (callchain_is_marker(entry))
			user = entry == (uint64_t)PERF_CONTEXT_USER;
		else if (user)
			TRY(place_frame(passage, entry, is_return));
		is_return = !callchain_is_marker(entry);
	}
	return NULL;
}

static struct error *follow_mmap(JitFrames *frames, const struct item *item)
{
	struct mmap_record mmap;
	TRY(mmap_record_parse(&item->record, &mmap));
	const struct process *process = machine_find_process(frames->machine, mmap.pid);
	mmap.time = item->time;
	if (process && mmap_is_host_code(&mmap) && !mmap_is_kernel(&mmap))
		jit_follow_mmap(frames->jit, process, &mmap);
	return NULL;
}

static struct error *follow_exit(JitFrames *frames, const struct item *item)
{
	struct task_record exit;
	TRY(task_record_parse(&item->record, &exit));
	jit_follow_exit(frames->jit, exit.pid, item->time);
	return NULL;
}

struct error *jit_frames_take(void *stage, const struct item *item)
{
	JitFrames *frames = stage;
	if (G_LIKELY(item->kind == ITEM_SAMPLE)) {
		const struct process *process =
			machine_find_process(frames->machine, item->sample->pid);
		if (process && has_jit_memory(frames, process))
			TRY(place_frames(&(struct passage){ frames, item->sample, process }));
		return sink_take(&frames->next, item);
	}
	TRY(sink_take(&frames->next, item));
	if (item->kind == ITEM_FOREIGN)
		return NULL;
	if (item->record.type == PERF_RECORD_EXIT)
		return follow_exit(frames, item);
	return item->record.type == PERF_RECORD_MMAP2 ? follow_mmap(frames, item) : NULL;
}
