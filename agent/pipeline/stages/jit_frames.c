/*
 * Ahead of each sample with frames in JIT code, this stage emits mappings for that memory, so that
 * each frame's module and offset mean the function that was there at the sample's time.
 */
#include "agent/pipeline/stage.h"
#include "agent/runtimes/jit/jit.h"
#include "agent/runtimes/jit/jit_process.h"
#include "shared/symbols/source_module.h"

enum {
	JIT_CHECKS = 1024,
	/* In a process with more, looking up each frame is cheaper than a search for JIT memory. */
	SEARCHED_MAPPINGS_MAX = 512,
};

/* Whether a process may have JIT memory while its mappings have this version. */
struct jit_check {
	uint64_t version;
	bool has_jit;
};

typedef struct jit_frames {
	struct stage stage;
	Jit *jit;
	Machine *machine;
	GByteArray *record;
	struct jit_check checks[JIT_CHECKS];
} JitFrames;

/* The state while one sample's frames are mapped. */
struct frame_mapper {
	JitFrames *frames;
	const struct sample *sample;
	const struct process *process; /* NULL if it has gone meanwhile */
	bool begun;
	struct jit_sample jit;
	struct address_range file; /* the last frame's mapping that was no JIT memory */
};

static bool has_jit_memory(JitFrames *frames, const struct process *process)
{
	struct jit_check *jit_check = &frames->checks[process->version % JIT_CHECKS];
	if (G_LIKELY(jit_check->version == process->version))
		return jit_check->has_jit;
	*jit_check = (struct jit_check){ process->version,
					 process->mappings.count > SEARCHED_MAPPINGS_MAX };
	for (const struct mapping *at = NULL;
	     !jit_check->has_jit && (at = process_next_mapping(process, at));)
		jit_check->has_jit = jit_covers(frames->jit, at);
	return jit_check->has_jit;
}

static bool maps_as(const struct mapping *mapping, const struct module_id *module, uint64_t shift)
{
	return memcmp(&mapping->module, module, sizeof(*module)) == 0 &&
	       mapping->pgoff - mapping->start == shift;
}

/* Whether the present generation has split the mapping off from the memory around it. */
static bool is_split_off(const struct frame_mapper *mapper, const struct mapping *mapping)
{
	const struct module_id *module = generation_module(mapper->jit.generation);
	return maps_as(mapping, &mapper->jit.unnamed, 0) ||
	       (memcmp(&mapping->module, module, sizeof(*module)) == 0 &&
		mapping->pgoff != mapping->start);
}

static const struct mapping *find_joinable(const struct frame_mapper *mapper, uint64_t address)
{
	const struct mapping *mapping = process_find_mapping(mapper->process, address);
	return mapping && jit_covers(mapper->frames->jit, mapping) && !is_split_off(mapper, mapping)
		       ? mapping
		       : NULL;
}

/* Joins the pieces that earlier generations have left, so that they do not pile up. */
static struct code_range widen(const struct frame_mapper *mapper, struct code_range range)
{
	for (const struct mapping *at;
	     range.start && (at = find_joinable(mapper, range.start - 1));)
		range.start = at->start;
	for (const struct mapping *at; (at = find_joinable(mapper, range.end));)
		range.end = at->end;
	return range;
}

static struct error *map_range(struct frame_mapper *mapper, struct code_range range,
			       const struct module_id *module, uint64_t shift)
{
	const struct sample *sample = mapper->sample;
	JitFrames *frames = mapper->frames;
	/* By this path, stock perf reads the process's map for a chunk. */
	struct mmap_record mmap = {
		.start = range.start,
		.size = range.end - range.start,
		.pgoff = range.start + shift,
		.module = *module,
		.path = "//anon",
	};
	TRY(stage_pass_code(&frames->stage, sample, mmap, frames->record));
	mapper->process = machine_find_process(frames->machine, sample->pid);
	return NULL;
}

static struct error *map_in_generation(struct frame_mapper *mapper, const struct mapping *mapping,
				       uint64_t address, bool is_return)
{
	const struct jit_sample *jit = &mapper->jit;
	struct code_range whole = { mapping->start, mapping->end };
	struct code_mapping mapped =
		jit_process_map_frame(jit->jit_process, address - is_return, mapper->sample->time);
	const struct module_id *module =
		mapped.unnamed ? &jit->unnamed : generation_module(jit->generation);
	if (G_LIKELY(maps_as(mapping, module, mapped.shift)))
		return NULL;
	if (!mapped.unnamed && !mapped.shift && !is_split_off(mapper, mapping))
		return map_range(mapper, widen(mapper, whole), module, 0);

	/* A return address may lie just past its function, and still decides the mapping. */
	mapped.range.end = MAX(mapped.range.end, address + 1);
	generation_count_split(jit->generation);
	return map_range(mapper, code_range_clip(mapped.range, whole), module, mapped.shift);
}

static struct error *map_frame(struct frame_mapper *mapper, uint64_t address, bool is_return)
{
	Jit *jit = mapper->frames->jit;
	if (is_source_address(address) ||
	    (address >= mapper->file.start && address < mapper->file.end))
		return NULL;
	const struct mapping *mapping =
		mapper->process ? process_find_mapping(mapper->process, address) : NULL;
	if (!mapping)
		return NULL;
	if (!jit_covers(jit, mapping)) {
		mapper->file = (struct address_range){ mapping->start, mapping->end };
		return NULL;
	}
	if (!mapper->begun)
		mapper->jit = jit_begin_sample(jit, mapper->process, mapper->sample->time);
	mapper->begun = true;
	if (mapper->jit.jit_process)
		return map_in_generation(mapper, mapping, address, is_return && address);
	if (maps_as(mapping, &mapper->jit.unnamed, 0) ||
	    (mapper->jit.leave_anonymous && !mapping->module.size))
		return NULL;
	return map_range(mapper, (struct code_range){ mapping->start, mapping->end },
			 &mapper->jit.unnamed, 0);
}

static struct error *map_frames(struct frame_mapper *mapper)
{
	const struct sample *sample = mapper->sample;
	bool user = (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
	bool is_return = false;
	if (user)
		TRY(map_frame(mapper, sample->ip, false));
	for (size_t i = 0; i < sample_depth(sample); i++) {
		uint64_t entry = sample_entry(sample, i);
		if (callchain_is_marker(entry))
			user = entry == (uint64_t)PERF_CONTEXT_USER;
		else if (user)
			TRY(map_frame(mapper, entry, is_return));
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

static struct error *jit_frames_take(struct stage *stage, const struct item *item)
{
	JitFrames *frames = (JitFrames *)stage;
	if (G_LIKELY(item->kind == ITEM_SAMPLE)) {
		const struct process *process =
			machine_find_process(frames->machine, item->sample->pid);
		if (process && has_jit_memory(frames, process))
			TRY(map_frames(&(struct frame_mapper){ frames, item->sample, process }));
		return stage_pass(&frames->stage, item);
	}
	TRY(stage_pass(&frames->stage, item));
	if (item->kind == ITEM_FOREIGN)
		return NULL;
	if (item->record.type == PERF_RECORD_EXIT)
		return follow_exit(frames, item);
	return item->record.type == PERF_RECORD_MMAP2 ? follow_mmap(frames, item) : NULL;
}

static void jit_frames_free(struct stage *stage)
{
	JitFrames *frames = (JitFrames *)stage;
	g_byte_array_unref(frames->record);
	g_free(frames);
}

struct stage *jit_frames_new(const struct stage_setup *setup)
{
	if (!setup->options->jit)
		return NULL;

	JitFrames *frames = g_new0(JitFrames, 1);
	frames->stage = (struct stage){ .take = jit_frames_take, .free = jit_frames_free };
	frames->jit = setup->options->jit;
	frames->machine = setup->machine;
	frames->record = g_byte_array_new();
	jit_start_stream(frames->jit, &setup->options->time_conv);
	return &frames->stage;
}
