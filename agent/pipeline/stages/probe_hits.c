/*
 * This stage makes what a probe's BPF program wrote into the sample of a tracepoint. It sets the
 * period, leaves the payload as the raw data, and completes the innermost frames.
 */
#include "agent/bpf/probe_abi.h"
#include "agent/pipeline/stage.h"

typedef struct probe_hits {
	struct stage stage;
	GByteArray *callchain;
} ProbeHits;

static bool is_probe(const struct event *event)
{
	return g_strcmp0(event->tracepoint.system, PROBE_SYSTEM) == 0;
}

/* Makes leaf the first of the user's frames, with callers after it. */
static void set_user_frames(ProbeHits *hits, struct sample *sample, uint64_t leaf,
			    struct span callers)
{
	sample->ip = leaf;
	if (!(sample->event->attr.sample_type & PERF_SAMPLE_CALLCHAIN))
		return;
	GByteArray *callchain = g_byte_array_set_size(hits->callchain, 0);
	put_u64(callchain, PERF_CONTEXT_USER);
	put_u64(callchain, leaf);
	put_span(callchain, callers);
	sample->callchain = span_of_array(callchain);
}

static struct span user_frames(const struct sample *sample)
{
	struct cursor chain = cursor_over(sample->callchain);
	cursor_array(&chain, MIN(sample_kernel_depth(sample) + 1, sample_depth(sample)),
		     sizeof(uint64_t));
	return cursor_rest(&chain);
}

static struct error *probe_hits_take(struct stage *stage, const struct item *item)
{
	if (item->kind != ITEM_SAMPLE || !is_probe(item->sample->event))
		return stage_pass(stage, item);

	struct sample sample = *item->sample;
	struct cursor raw = cursor_over(sample.raw);
	struct probe_hit hit;
	cursor_copy(&raw, &hit, sizeof(hit));
	sample.raw = cursor_span(&raw, hit.payload_size);
	struct span callers = cursor_array(&raw, hit.callers, sizeof(uint64_t));
	TRY(cursor_check(&raw, "the hit of a probe"));

	sample.period = hit.period;
	if (hit.function)
		set_user_frames((ProbeHits *)stage, &sample, hit.function, user_frames(&sample));
	else if (hit.lists_callers)
		set_user_frames((ProbeHits *)stage, &sample, sample.ip, callers);
	return stage_pass_sample(stage, &sample);
}

static void probe_hits_free(struct stage *stage)
{
	g_byte_array_unref(((ProbeHits *)stage)->callchain);
	g_free(stage);
}

struct stage *probe_hits_new(const struct stage_setup *setup)
{
	const EventTable *events = setup->options->events;
	bool any = false;
	for (unsigned i = 0; i < event_table_count(events); i++)
		any |= is_probe(event_table_at(events, i));
	if (!any || setup->options->stream->imported)
		return NULL;

	ProbeHits *hits = g_new(ProbeHits, 1);
	*hits = (ProbeHits){ { .take = probe_hits_take, .free = probe_hits_free },
			     g_byte_array_new() };
	return &hits->stage;
}
