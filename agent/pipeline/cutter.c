#include "agent/pipeline/cutter.h"

#include "agent/pipeline/head.h"
#include "shared/perf/idle.h"
#include "shared/perf/preamble.h"
#include "shared/perf/wait.h"

struct cutter {
	struct stage stage;
	NormalForm *form;
	const EventTable *events;
	const struct event *waits; /* a live offcpu-time, or NULL */
	struct time_conv time_conv;
	struct pipeline_hooks hooks;
	Head *head;
	Envelope *envelope; /* the open chunk's, but for its span */
	Body *body;
	GByteArray *preamble, *foreign;
	size_t preamble_counters;

	/* Whether the open chunk has a start. It counts cut_ns from there. */
	bool started;
	uint64_t start_ns;
	uint64_t earliest_ns, latest_ns; /* late records included */
};

static struct event_counts *counts_of(const Cutter *cutter, const struct event *event)
{
	return &g_array_index(cutter->envelope->events, struct envelope_event, event->index).chunk;
}

static void list_events(const Cutter *cutter, bool without_idle)
{
	Envelope *envelope = cutter->envelope;
	const EventTable *events = cutter->events;
	g_array_set_size(envelope->events, 0);
	for (unsigned i = 0; i < event_table_count(events); i++) {
		const struct event *event = event_table_at(events, i);
		struct envelope_event listed = {
			.name = g_strdup(event->name ?: ""),
			.internal = event->internal,
			.filter = g_strdup(event->filter),
			.without_idle = without_idle && attr_is_clock(&event->attr),
			.within_span = event == cutter->waits,
			.by_frequency = event->attr.freq,
			.speed = event->attr.sample_period,
		};
		g_array_append_val(envelope->events, listed);
	}
}

static void update_preamble(Cutter *cutter)
{
	size_t counters = 0;
	for (unsigned i = 0; i < event_table_count(cutter->events); i++)
		counters += event_table_at(cutter->events, i)->counters->len;
	if (counters == cutter->preamble_counters)
		return;
	cutter->preamble_counters = counters;
	preamble_write(g_byte_array_set_size(cutter->preamble, 0), cutter->events,
		       &cutter->time_conv);
}

static void start_at(Cutter *cutter, uint64_t time)
{
	cutter->started = true;
	cutter->start_ns = cutter->earliest_ns = cutter->latest_ns = time;
}

void cutter_add_unsampled(Cutter *cutter, unsigned event, uint64_t ns)
{
	counts_of(cutter, event_table_at(cutter->events, event))->unsampled_ns += ns;
}

Machine *cutter_machine(Cutter *cutter)
{
	return head_machine(cutter->head);
}

struct event_counts cutter_count(const Cutter *cutter, unsigned event)
{
	const struct envelope_event *own =
		&g_array_index(cutter->envelope->events, struct envelope_event, event);
	return (struct event_counts){
		.samples = own->stream.samples + own->chunk.samples,
		.period = own->stream.period + own->chunk.period,
		.lost_events = own->stream.lost_events + own->chunk.lost_events,
		.lost_samples = own->stream.lost_samples + own->chunk.lost_samples,
		.unsampled_ns = own->stream.unsampled_ns + own->chunk.unsampled_ns,
	};
}

static struct error *write_chunk(Cutter *cutter, GBytes **file)
{
	Envelope *envelope = cutter->envelope;
	for (unsigned i = 0; i < envelope->events->len; i++) {
		struct envelope_event *event =
			&g_array_index(envelope->events, struct envelope_event, i);
		event->stream = cutter_count(cutter, i);
	}
	envelope->foreign_size = cutter->foreign->len;
	if (cutter->hooks.seal)
		cutter->hooks.seal(cutter->hooks.context, envelope);

	TRY(normal_form_refresh(cutter->form));
	update_preamble(cutter);
	struct chunk_parts parts = {
		.preamble = span_of_array(cutter->preamble),
		.head = head_finish(cutter->head),
		.body = body_finish(cutter->body),
		.foreign = span_of_array(cutter->foreign),
	};
	g_autoptr(GByteArray) out = g_byte_array_new();
	TRY(chunk_write(out, envelope, &parts));
	*file = g_byte_array_free_to_bytes(g_steal_pointer(&out));
	return NULL;
}

static void open_next(Cutter *cutter)
{
	Envelope *envelope = cutter->envelope;
	for (unsigned i = 0; i < envelope->events->len; i++)
		g_array_index(envelope->events, struct envelope_event, i).chunk =
			(struct event_counts){ 0 };
	envelope->sequence++;
	body_reset(cutter->body);
	g_byte_array_set_size(cutter->foreign, 0);
	head_reset(cutter->head, envelope->end_ns);

	/* A live stream covers all of its time; an import's chunk starts at its first record. */
	start_at(cutter, envelope->end_ns + (envelope->end_ns < UINT64_MAX));
	cutter->started = !envelope->imported;
}

static struct error *cut(Cutter *cutter, uint64_t time, bool last)
{
	if (!cutter->started)
		start_at(cutter, MAX(time, cutter->start_ns));
	Envelope *envelope = cutter->envelope;
	envelope->start_ns = cutter->earliest_ns;
	envelope->end_ns = MAX(cutter->latest_ns, time);
	envelope->last = last;

	g_autoptr(GBytes) file = NULL;
	struct error *err = write_chunk(cutter, &file);
	if (!err)
		err = cutter->hooks.deliver(cutter->hooks.context, envelope, file);
	open_next(cutter);
	return err;
}

struct error *cutter_cut(Cutter *cutter, uint64_t time)
{
	return cut(cutter, time, false);
}

static size_t records_size(const Cutter *cutter)
{
	return (size_t)cutter->body->records->len + cutter->foreign->len;
}

struct error *cutter_cut_early(Cutter *cutter, uint64_t end, uint64_t time)
{
	if (records_size(cutter) || end >= cutter->earliest_ns)
		TRY(cutter_cut(cutter, end));
	/* Else cut_ns would run out just before the next cut, and leave that chunk nearly empty. */
	if (cutter->started)
		cutter->start_ns = MAX(cutter->start_ns, time + 1);
	return NULL;
}

static inline bool is_full(const Cutter *cutter)
{
	uint64_t limit = MIN(cutter->envelope->cut_bytes ?: CUTTER_BODY_MAX, CUTTER_BODY_MAX);
	struct head_sizes head = head_sizes(cutter->head);
	/* However large the head is, half of the limit stays for records. */
	size_t repeated = MIN(cutter->preamble->len + head.written, limit / 2);
	size_t unneeded = cutter->body->unneeded_size;
	return records_size(cutter) - unneeded + repeated >= limit ||
	       head.held + unneeded >= CUTTER_HEAD_MAX;
}

static struct error *cut_before(Cutter *cutter, uint64_t time, bool overdue)
{
	uint64_t cut_ns = cutter->envelope->cut_ns;
	if (records_size(cutter)) {
		bool live = !cutter->envelope->imported;
		TRY(cutter_cut(cutter, overdue && live ? cutter->start_ns + cut_ns - 1 : 0));
	}
	/* A long gap makes no empty chunks: it joins the span of the next. */
	if (cutter->started && cut_ns && time_between(cutter->start_ns, time) >= cut_ns)
		cutter->start_ns = time - (time - cutter->start_ns) % cut_ns;
	return NULL;
}

/* Cuts if a record at time belongs in the next chunk. */
static inline struct error *cut_if_due(Cutter *cutter, uint64_t time)
{
	uint64_t cut_ns = cutter->envelope->cut_ns;
	bool overdue = cut_ns && time_between(cutter->start_ns, time) >= cut_ns;
	return G_UNLIKELY(overdue || is_full(cutter)) ? cut_before(cutter, time, overdue) : NULL;
}

static void extend_span(Cutter *cutter, uint64_t time)
{
	if (G_UNLIKELY(!cutter->started))
		start_at(cutter, MAX(time, time_between(1, cutter->start_ns)));
	cutter->earliest_ns = MIN(cutter->earliest_ns, time);
	cutter->latest_ns = MAX(cutter->latest_ns, time);
}

static struct error *count_loss(Cutter *cutter, const struct record *record)
{
	struct lost_record lost;
	TRY(lost_record_parse(record, &lost));
	if (record->type == PERF_RECORD_LOST)
		counts_of(cutter, event_table_find(cutter->events, lost.id))->lost_events +=
			lost.count;
	else if (!(record->misc & MISC_LOST_SAMPLES_BPF))
		counts_of(cutter,
			  event_table_find(cutter->events, normal_record_sample_id(record).id))
			->lost_samples += lost.count;
	return NULL;
}

static struct error *add_record(Cutter *cutter, const struct record *record, uint64_t time)
{
	struct head_effect effect;
	TRY(cut_if_due(cutter, time));
	TRY(head_follow_record(cutter->head, record, &effect));
	if (!effect.fits) {
		TRY(cutter_cut(cutter, 0));
		TRY(head_follow_record(cutter->head, record, &effect));
	}
	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
		TRY(count_loss(cutter, record));
	extend_span(cutter, time);
	/* An import keeps each record of its file, and the statistics count them all. */
	if (effect.mmap_version)
		body_add_mapping(cutter->body, record->bytes, effect.mmap_version,
				 cutter->envelope->imported || !effect.only_maps);
	else
		put_span(cutter->body->records, record->bytes);
	return NULL;
}

/* A sample that no record can hold counts as lost. */
static struct error *add_oversized(Cutter *cutter, const struct sample *sample)
{
	struct record loss =
		normal_form_loss(cutter->form, sample->id, sample->cpu, 1, sample->time);
	return add_record(cutter, &loss, sample->time);
}

/* Where the part of the wait that this sample counts begins. */
static uint64_t wait_start(const struct sample *sample)
{
	return sample->time -
	       (sample->misc & MISC_WAIT_SUMMED ? sample_wait(sample).elapsed_ns : sample->period);
}

static struct error *add_sample(Cutter *cutter, const struct sample *sample, struct span encoded)
{
	TRY(cut_if_due(cutter, sample->time));
	if (G_UNLIKELY(!head_follow_sample(cutter->head, sample))) {
		TRY(cutter_cut(cutter, 0));
		head_follow_sample(cutter->head, sample);
	}
	if (G_LIKELY(encoded.size)) {
		uint8_t *copy = memcpy(body_add_space(cutter->body, encoded.size), encoded.data,
				       encoded.size);
		memcpy(copy + offsetof(struct perf_event_header, misc), &sample->misc,
		       sizeof(sample->misc));
	} else {
		g_autoptr(Error) too_large = sample_write(cutter->body->records, sample);
		if (too_large)
			return add_oversized(cutter, sample);
	}
	extend_span(cutter, sample->time);
	if (sample->event == cutter->waits)
		extend_span(cutter, wait_start(sample));
	struct event_counts *counts = counts_of(cutter, sample->event);
	counts->samples++;
	counts->period += sample->period;
	return NULL;
}

static struct error *add_synthesized(Cutter *cutter, const struct record *record, uint64_t time)
{
	bool for_body;
	TRY(head_apply_synthesized(cutter->head, record, &for_body));
	return for_body ? add_record(cutter, record, time) : NULL;
}

static struct error *add_foreign(Cutter *cutter, const struct record *record, uint64_t time)
{
	TRY(cut_if_due(cutter, time));
	if (record->bytes.size > CUTTER_BODY_MAX && records_size(cutter))
		TRY(cutter_cut(cutter, 0));
	extend_span(cutter, time);
	put_u64(cutter->foreign, time);
	put_span(cutter->foreign, record->bytes);
	return NULL;
}

static struct error *cutter_take(struct stage *stage, const struct item *item)
{
	Cutter *cutter = (Cutter *)stage;
	switch (item->kind) {
	case ITEM_SAMPLE:
		return add_sample(cutter, item->sample, item->record.bytes);
	case ITEM_SYNTHESIZED:
		return add_synthesized(cutter, &item->record, item->time);
	case ITEM_FOREIGN:
		return add_foreign(cutter, &item->record, item->time);
	default:
		return add_record(cutter, &item->record, item->time);
	}
}

static struct error *cutter_finish(struct stage *stage, uint64_t time)
{
	return cut((Cutter *)stage, time, true);
}

static void cutter_free(struct stage *stage)
{
	Cutter *cutter = (Cutter *)stage;
	head_free(cutter->head);
	envelope_free(cutter->envelope);
	g_byte_array_unref(cutter->preamble);
	body_free(cutter->body);
	g_byte_array_unref(cutter->foreign);
	g_free(cutter);
}

Cutter *cutter_new(const struct pipeline_options *options, NormalForm *form)
{
	Cutter *cutter = g_new0(Cutter, 1);
	cutter->stage =
		(struct stage){ .take = cutter_take, .finish = cutter_finish, .free = cutter_free };
	cutter->form = form;
	cutter->events = normal_form_events(form);
	cutter->waits = normal_form_live_offcpu(form);
	cutter->time_conv = options->time_conv;
	cutter->hooks = options->hooks;
	cutter->body = body_new();
	cutter->head = head_new(&(struct head_options){
		.id = event_first_id(event_table_at(cutter->events, 0)),
		.keep_exited = normal_form_imports_offcpu(form),
		.whole = options->stream->whole_heads,
		.body = cutter->body,
		.hooks = options->hooks,
	});
	cutter->envelope = envelope_copy(options->stream);
	cutter->envelope->sequence = 0;
	list_events(cutter, options->kallsyms);
	cutter->preamble = g_byte_array_new();
	cutter->foreign = g_byte_array_new();
	update_preamble(cutter);
	if (!options->stream->imported && options->stream->origin.perf_ns)
		start_at(cutter, options->stream->origin.perf_ns);
	return cutter;
}

struct stage *cutter_stage(Cutter *cutter)
{
	return &cutter->stage;
}
