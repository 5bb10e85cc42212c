/*
 * The interface of a pipeline stage, which takes items in time order and passes them on to the
 * next stage: changed, dropped, delayed or with new ones in between. pipeline.c has their order.
 */
#pragma once

#include <sys/mman.h>

#include "agent/pipeline/normal_form.h"
#include "shared/units.h"

enum item_kind {
	ITEM_SAMPLE,
	ITEM_RECORD,      /* a side-band record, or any other that a body may hold */
	ITEM_SYNTHESIZED, /* see pipeline_push_synthesized() */
	ITEM_STACK,       /* CALLCHAIN_DEFERRED */
	ITEM_FOREIGN,     /* a record of a type that no body may hold */
};

/* An item is borrowed until the call returns. All but foreign records are in normal form. */
struct item {
	enum item_kind kind;
	uint64_t time;
	/* A sample keeps the source's record only while it differs from it in nothing but misc. */
	struct record record;
	const struct sample *sample;
};

/* The first member of each stage's own struct. */
struct stage {
	struct error *(*take)(struct stage *stage, const struct item *item);

	/*
	 * Optional. A chunk is to be cut at *time, and no earlier item will come. A stage that
	 * still holds earlier items back lowers *time to just before them.
	 */
	struct error *(*advance)(struct stage *stage, uint64_t *time);

	/* Optional. The stream ends at time, so the stage passes on all that it holds. */
	struct error *(*finish)(struct stage *stage, uint64_t time);

	void (*free)(struct stage *stage);

	struct stage *next; /* set by whoever connects the stages */
};

/* What a stage is made from. All but options outlive the stage. */
struct stage_setup {
	const struct pipeline_options *options;
	NormalForm *form;
	Machine *machine; /* the processes, as of the last item that reached the cutter */
	struct pipeline_counts *counts;
	OpenWaits *waits; /* NULL unless the stream is live and has offcpu-time */
};

/* Returns NULL if the recording does not need the stage. */
typedef struct stage *stage_constructor(const struct stage_setup *setup);

/* Each has its file in stages/. */
stage_constructor deferred_new, frame_pointers_new, group_reads_new, idle_ticks_new, jit_frames_new,
	moved_text_stage_new, offcpu_new, probe_hits_new, source_frames_new, timed_waits_new,
	unwind_new, walked_stacks_new;

/* Passes an item on to the stage after this one. */
static inline struct error *stage_pass(const struct stage *stage, const struct item *item)
{
	return stage->next->take(stage->next, item);
}

static inline struct error *stage_pass_sample(const struct stage *stage,
					      const struct sample *sample)
{
	struct item item = { .kind = ITEM_SAMPLE, .time = sample->time, .sample = sample };
	return stage_pass(stage, &item);
}

/* Passes on a mapping of code in the sample's process, as of its time. buffer is scratch. */
static inline struct error *stage_pass_code(const struct stage *stage, const struct sample *sample,
					    struct mmap_record mmap, GByteArray *buffer)
{
	mmap.misc = PERF_RECORD_MISC_USER;
	mmap.pid = sample->pid;
	mmap.tid = sample->tid;
	mmap.prot = PROT_READ | PROT_EXEC;
	mmap.flags = MAP_PRIVATE;
	struct sample_id sample_id = { .pid = sample->pid,
				       .tid = sample->tid,
				       .cpu = sample->cpu,
				       .time = sample->time,
				       .id = sample->id };
	mmap_record_write(g_byte_array_set_size(buffer, 0), &mmap, &sample_id);
	struct item item = { ITEM_SYNTHESIZED, sample->time, record_in(buffer) };
	return stage_pass(stage, &item);
}

/* The time from start to end, or 0 if a late record has put them the other way round. */
static inline uint64_t time_between(uint64_t start, uint64_t end)
{
	return end > start ? end - start : 0;
}
