/*
 * Connects the stages: normal form, unwinding, group reads, idle ticks, off-CPU time, deferred
 * stacks, the judging of frame pointers, JIT code, cutter.
 */
#include "agent/pipeline/pipeline.h"

#include "agent/pipeline/cutter.h"
#include "agent/pipeline/deferred.h"
#include "agent/pipeline/group_reads.h"
#include "agent/pipeline/idle_ticks.h"
#include "agent/pipeline/jit_frames.h"
#include "agent/pipeline/offcpu.h"
#include "agent/unwind/pointer_chain.h"
#include "agent/unwind/unwinder.h"
#include "shared/perf/ksymbol.h"

struct pipeline {
	const EventTable *source;
	NormalForm *form;
	Unwinder *unwinder;      /* NULL unless an event copies stacks */
	GroupReads *group_reads; /* NULL unless an event reads counters */
	IdleTicks *idle_ticks;   /* NULL unless they are dropped */
	Offcpu *offcpu;          /* NULL unless it is derived */
	Deferred *deferred;
	PointerChains *chains; /* NULL unless this kernel walks the stacks */
	JitFrames *jit_frames; /* NULL unless JIT code is named */
	struct sink judged;    /* what follows the judging of frame pointers */
	Cutter *cutter;
	struct sink first;
};

/* A sink function, ahead of the cutter: only there is a deferred stack whole. */
static struct error *judge_chain(void *stage, const struct item *item)
{
	Pipeline *pipeline = stage;
	if (item->kind != ITEM_SAMPLE)
		return sink_take(&pipeline->judged, item);
	struct sample sample = *item->sample;
	pointer_chains_judge(pipeline->chains,
			     machine_find_process(pipeline_machine(pipeline), sample.pid), &sample);
	struct item judged = { ITEM_SAMPLE, item->time, .sample = &sample };
	if (sample.callchain.size == item->sample->callchain.size)
		judged.record = item->record;
	return sink_take(&pipeline->judged, &judged);
}

static void connect_stages(Pipeline *pipeline, const struct pipeline_options *options)
{
	const EventTable *events = normal_form_events(pipeline->form);
	bool reads = false, switch_records = false, copies_stacks = false;
	for (unsigned i = 0; i < event_table_count(pipeline->source); i++) {
		const struct perf_event_attr *attr = &event_table_at(pipeline->source, i)->attr;
		reads |= (attr->sample_type & PERF_SAMPLE_READ) != 0;
		switch_records |= attr->context_switch;
		copies_stacks |= event_copies_stacks(attr);
	}

	pipeline->cutter = cutter_new(options, pipeline->form);
	struct sink last = { cutter_take, pipeline->cutter };
	if (options->jit) {
		jit_start_stream(options->jit, &options->time_conv);
		pipeline->jit_frames =
			jit_frames_new(options->jit, pipeline_machine(pipeline), last);
		last = (struct sink){ jit_frames_take, pipeline->jit_frames };
	}
	struct code_opener opener = { options->hooks.open, options->hooks.context };
	if (opener.open && copies_stacks) {
		pipeline->unwinder =
			unwinder_new(architecture_named(options->stream->arch), opener);
	} else if (opener.open && !options->stream->imported) {
		pipeline->chains = pointer_chains_new(opener);
		pipeline->judged = last;
		last = (struct sink){ judge_chain, pipeline };
	}
	pipeline->deferred = deferred_new(events, last);
	pipeline->first = (struct sink){ deferred_take, pipeline->deferred };

	/* Ahead of the join: a sleeper's user stack comes only after it has woken. */
	if (normal_form_derived_offcpu(pipeline->form)) {
		struct offcpu_options offcpu = {
			.sched_switch = event_table_at(events, options->offcpu_switch->index),
			.offcpu_time = normal_form_derived_offcpu(pipeline->form),
			.switch_records = switch_records,
		};
		pipeline->offcpu = offcpu_new(&offcpu, pipeline->first);
		pipeline->first = (struct sink){ offcpu_take, pipeline->offcpu };
	}
	/* Behind group reads, so that the time that an idle tick has read is dropped with it. */
	if (options->kallsyms) {
		pipeline->idle_ticks = idle_ticks_new(options->kallsyms, pipeline->first);
		pipeline->first = (struct sink){ idle_ticks_take, pipeline->idle_ticks };
	}
	if (reads) {
		pipeline->group_reads = group_reads_new(pipeline->source, pipeline->form,
							pipeline->idle_ticks, pipeline->first);
		pipeline->first = (struct sink){ group_reads_take, pipeline->group_reads };
	}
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
	unwinder_free(pipeline->unwinder);
	pointer_chains_free(pipeline->chains);
	group_reads_free(pipeline->group_reads);
	idle_ticks_free(pipeline->idle_ticks);
	offcpu_free(pipeline->offcpu);
	deferred_free(pipeline->deferred);
	jit_frames_free(pipeline->jit_frames);
	cutter_free(pipeline->cutter);
	normal_form_free(pipeline->form);
	g_free(pipeline);
}

static struct error *push_sample(Pipeline *pipeline, const struct record *record, uint64_t time)
{
	struct sample sample;
	bool as_it_was;
	TRY(sample_parse(pipeline->source, record, &sample));
	const struct perf_event_attr *source = &sample.event->attr;
	TRY(normal_form_sample(pipeline->form, &sample, time, &as_it_was));
	if (pipeline->unwinder && event_copies_stacks(source))
		unwinder_unwind(pipeline->unwinder,
				machine_find_process(pipeline_machine(pipeline), sample.pid),
				source->sample_regs_user, &sample);

	struct item item = { .kind = ITEM_SAMPLE, .time = time, .sample = &sample };
	if (as_it_was && record->bytes.size % sizeof(uint64_t) == 0)
		item.record = *record;
	return sink_take(&pipeline->first, &item);
}

static struct error *follow_ksymbol(Pipeline *pipeline, const struct record *record, uint64_t time)
{
	struct ksymbol ksymbol;
	if (!ksymbol_parse(record, &ksymbol))
		return NULL;
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	ksymbol_describe(bytes, &ksymbol);
	struct record mapping = record_in(bytes);
	return pipeline_describe(pipeline, &mapping, time);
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
	return sink_take(&pipeline->first, &item);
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
	return sink_take(&pipeline->first, &item);
}

struct error *pipeline_describe(Pipeline *pipeline, const struct record *record, uint64_t time)
{
	struct item item = { .kind = ITEM_DESCRIPTION, .time = time };
	TRY(normal_form_description(pipeline->form, record, time, &item.record));
	return sink_take(&pipeline->first, &item);
}

struct error *pipeline_add_loss(Pipeline *pipeline, uint64_t id, uint32_t cpu, uint64_t count,
				uint64_t time)
{
	struct item item = { .kind = ITEM_RECORD,
			     .time = time,
			     .record = normal_form_loss(pipeline->form, id, cpu, count, time) };
	return sink_take(&pipeline->first, &item);
}

void pipeline_add_unsampled(Pipeline *pipeline, const struct event *event, uint64_t ns)
{
	cutter_add_unsampled(pipeline->cutter, event->index, ns);
}

uint64_t pipeline_idle_ticks(const Pipeline *pipeline)
{
	return pipeline->idle_ticks ? idle_ticks_dropped(pipeline->idle_ticks) : 0;
}

struct error *pipeline_cut(Pipeline *pipeline, uint64_t time)
{
	uint64_t end = time;
	TRY(deferred_advance(pipeline->deferred, &end));
	return end < time ? cutter_cut_early(pipeline->cutter, end, time)
			  : cutter_cut(pipeline->cutter, time, false);
}

struct error *pipeline_finish(Pipeline *pipeline, uint64_t time)
{
	if (pipeline->offcpu)
		TRY(offcpu_finish(pipeline->offcpu, time));
	TRY(deferred_finish(pipeline->deferred));
	return cutter_cut(pipeline->cutter, time, true);
}

Machine *pipeline_machine(Pipeline *pipeline)
{
	return cutter_machine(pipeline->cutter);
}
