#include "agent/pipeline/pipeline.h"

#include "agent/pipeline/cutter.h"
#include "agent/pipeline/stages/open_waits.h"
#include "shared/perf/ksymbol.h"

static struct stage *place_open_waits(const struct stage_setup *setup)
{
	return setup->waits ? open_waits_stage(setup->waits) : NULL;
}

/* The stages between the normal form and the cutter, in the order in which items pass them. */
static stage_constructor *const stages[] = {
	/* First, so that a stack is unwound once and no stage has to hold on to its copy. */
	walked_stacks_new,
	unwind_new,
	probe_hits_new,
	group_reads_new,
	/* After group reads, so that the time that an idle tick has read is dropped with it. */
	idle_ticks_new,
	/* Before deferred stacks, since a sleeper's user stack comes only after it has woken. */
	offcpu_new,
	timed_waits_new,
	/* Right after its sources, whose samples it passes on. */
	place_open_waits,
	deferred_new,
	/* From here on every callchain is complete, and the machine is as of the sample's time. */
	moved_text_stage_new,
	frame_pointers_new,
	jit_frames_new,
	source_frames_new,
};

struct pipeline {
	const EventTable *source;
	NormalForm *form;
	struct stage entry; /* has only next, which is the first stage */
	Cutter *cutter;
	OpenWaits *waits;
	struct pipeline_counts counts;
};

static void connect_stages(Pipeline *pipeline, const struct pipeline_options *options)
{
	pipeline->cutter = cutter_new(options, pipeline->form);

	struct stage_setup setup = { options, pipeline->form, cutter_machine(pipeline->cutter),
				     &pipeline->counts };
	setup.waits = pipeline->waits = open_waits_new(&setup);
	struct stage *last = &pipeline->entry;
	for (size_t i = 0; i < G_N_ELEMENTS(stages); i++) {
		last->next = stages[i](&setup);
		last = last->next ?: last;
	}
	last->next = cutter_stage(pipeline->cutter);
}

struct error *pipeline_new(const struct pipeline_options *options, Pipeline **out)
{
	g_autoptr(Pipeline) pipeline = g_new0(Pipeline, 1);
	pipeline->source = options->events;
	TRY(normal_form_new(options, &pipeline->form));
	connect_stages(pipeline, options);
	*out = g_steal_pointer(&pipeline);
	return NULL;
}

void pipeline_free(Pipeline *pipeline)
{
	if (!pipeline)
		return;
	for (struct stage *stage = pipeline->entry.next, *next; stage; stage = next) {
		next = stage->next;
		stage->free(stage);
	}
	normal_form_free(pipeline->form);
	g_free(pipeline);
}

static struct error *push_sample(Pipeline *pipeline, const struct record *record, uint64_t time)
{
	struct sample sample;
	bool unchanged;
	TRY(sample_parse(pipeline->source, record, &sample));
	TRY(normal_form_sample(pipeline->form, &sample, time, &unchanged));

	struct item item = { .kind = ITEM_SAMPLE, .time = time, .sample = &sample };
	if (unchanged && record->bytes.size % sizeof(uint64_t) == 0)
		item.record = *record;
	return stage_pass(&pipeline->entry, &item);
}

struct error *pipeline_push_wait(Pipeline *pipeline, struct span record, uint64_t time)
{
	struct sample sample = { .event = normal_form_live_offcpu(pipeline->form),
				 .time = time,
				 .raw = record };
	return stage_pass_sample(&pipeline->entry, &sample);
}

static struct error *follow_ksymbol(Pipeline *pipeline, const struct record *record, uint64_t time)
{
	struct ksymbol ksymbol;
	if (!ksymbol_parse(record, &ksymbol))
		return NULL;
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	ksymbol_synthesize_mmap(bytes, &ksymbol);
	struct record mapping = record_in(bytes);
	return pipeline_push_synthesized(pipeline, &mapping, time);
}

static struct error *push_other(Pipeline *pipeline, const struct record *record, uint64_t time)
{
	struct item item = {
		.kind = record->type == RECORD_CALLCHAIN_DEFERRED ? ITEM_STACK : ITEM_RECORD,
		.time = time,
	};
	TRY(normal_form_record(pipeline->form, record, time, &item.record));
	if (!item.record.bytes.size) /* no room for the longer trailer */
		return pipeline_add_loss(pipeline, 0, PERF_NO_ID, 1, time);
	return stage_pass(&pipeline->entry, &item);
}

struct error *pipeline_push(Pipeline *pipeline, const struct record *record, uint64_t time)
{
	if (G_LIKELY(record->type == PERF_RECORD_SAMPLE))
		return push_sample(pipeline, record, time);
	TRY(follow_ksymbol(pipeline, record, time));
	if (chunk_body_allows(record->type) || record->type == PERF_RECORD_MMAP ||
	    record->type == RECORD_CALLCHAIN_DEFERRED)
		return push_other(pipeline, record, time);

	if (record->bytes.size > PIPELINE_RECORD_MAX_SIZE)
		return error_new(ERROR_LIMIT, "a record of type %u is larger than %d MiB",
				 record->type, PIPELINE_RECORD_MAX_SIZE >> 20);
	struct item item = { .kind = ITEM_FOREIGN, .time = time, .record = *record };
	return stage_pass(&pipeline->entry, &item);
}

struct error *pipeline_push_synthesized(Pipeline *pipeline, const struct record *record,
					uint64_t time)
{
	struct item item = { .kind = ITEM_SYNTHESIZED, .time = time };
	TRY(normal_form_synthesized(pipeline->form, record, time, &item.record));
	return stage_pass(&pipeline->entry, &item);
}

struct error *pipeline_add_loss(Pipeline *pipeline, uint64_t id, uint32_t cpu, uint64_t count,
				uint64_t time)
{
	struct item item = { .kind = ITEM_RECORD,
			     .time = time,
			     .record = normal_form_loss(pipeline->form, id, cpu, count, time) };
	return stage_pass(&pipeline->entry, &item);
}

void pipeline_add_unsampled(Pipeline *pipeline, const struct event *event, uint64_t ns)
{
	cutter_add_unsampled(pipeline->cutter, event->index, ns);
}

struct event_counts pipeline_count(const Pipeline *pipeline, const struct event *event)
{
	return cutter_count(pipeline->cutter, event->index);
}

uint64_t pipeline_idle_ticks(const Pipeline *pipeline)
{
	return pipeline->counts.idle_ticks;
}

struct error *pipeline_cut(Pipeline *pipeline, uint64_t time)
{
	uint64_t end = time;
	for (struct stage *stage = pipeline->entry.next; stage; stage = stage->next)
		if (stage->advance)
			TRY(stage->advance(stage, &end));
	return end < time ? cutter_cut_early(pipeline->cutter, end, time)
			  : cutter_cut(pipeline->cutter, time);
}

struct error *pipeline_finish(Pipeline *pipeline, uint64_t time)
{
	for (struct stage *stage = pipeline->entry.next; stage; stage = stage->next)
		if (stage->finish)
			TRY(stage->finish(stage, time));
	return NULL;
}

OpenWaits *pipeline_waits(const Pipeline *pipeline)
{
	return pipeline->waits;
}

Machine *pipeline_machine(Pipeline *pipeline)
{
	return cutter_machine(pipeline->cutter);
}
