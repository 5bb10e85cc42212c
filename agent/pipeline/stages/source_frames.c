/*
 * Ahead of each sample with frames of Python, Java and the like, this stage emits the mappings of
 * their source modules, unless the process has them. So it need not follow forks, execs, reloads
 * or the evictor.
 */
#include "agent/pipeline/stage.h"
#include "agent/runtimes/source_names.h"
#include "shared/symbols/source_module.h"

typedef struct source_frames {
	struct stage stage;
	SourceNames *names;
	Machine *machine;
	GByteArray *record;
} SourceFrames;

static struct error *map_module(SourceFrames *frames, const struct sample *sample, uint64_t address)
{
	struct mmap_record mmap = { 0 };
	if (!source_names_find_module(frames->names, address, &mmap))
		return NULL;

	const struct process *process = machine_find_process(frames->machine, sample->pid);
	const struct mapping *mapping = process ? process_find_mapping(process, address) : NULL;
	if (G_LIKELY(mapping && module_id_equal(&mapping->module, &mmap.module)))
		return NULL;
	return stage_pass_code(&frames->stage, sample, mmap, frames->record);
}

static struct error *map_frames(SourceFrames *frames, const struct sample *sample)
{
	uint64_t newest = 0, last_module = 0;
	for (size_t i = 0, depth = sample_depth(sample); i <= depth; i++) {
		uint64_t address = i < depth ? sample_entry(sample, i) : sample->ip;
		if (!is_source_address(address))
			continue;
		newest = MAX(newest, address);
		if (address >> SOURCE_MODULE_SHIFT != last_module)
			TRY(map_module(frames, sample, address));
		last_module = address >> SOURCE_MODULE_SHIFT;
	}
	if (newest)
		source_names_count_sample(frames->names, newest);
	return NULL;
}

static struct error *source_frames_take(struct stage *stage, const struct item *item)
{
	if (G_LIKELY(item->kind == ITEM_SAMPLE) && item->sample->pid != PERF_NO_ID)
		TRY(map_frames((SourceFrames *)stage, item->sample));
	return stage_pass(stage, item);
}

static void source_frames_free(struct stage *stage)
{
	SourceFrames *frames = (SourceFrames *)stage;
	g_byte_array_unref(frames->record);
	g_free(frames);
}

struct stage *source_frames_new(const struct stage_setup *setup)
{
	if (!setup->options->source_names)
		return NULL;

	SourceFrames *frames = g_new(SourceFrames, 1);
	*frames = (SourceFrames){
		.stage = { .take = source_frames_take, .free = source_frames_free },
		.names = setup->options->source_names,
		.machine = setup->machine,
		.record = g_byte_array_new(),
	};
	return &frames->stage;
}
