#include "agent/pipeline/normal_form.h"

#include "shared/perf/wait.h"

/* Far above the kernel's ids, which count up from 1. */
#define FIRST_MADE_UP_ID (UINT64_C(1) << 48)

struct normal_form {
	const EventTable *source;
	EventTable *events;
	unsigned *counters_taken; /* by event */
	const struct event *derived_offcpu;
	const struct event *imported_offcpu; /* the source's */
	struct pipeline_hooks hooks;
	GByteArray *buffer;
	bool live;
	bool synthesizing; /* during normal_form_synthesized() */
};

/* Whether a live event has callchains only for the stage that drops idle ticks. */
static bool attr_has_private_callchain(const struct perf_event_attr *attr)
{
	return attr->exclude_callchain_user && !(attr->sample_type & PERF_SAMPLE_REGS_USER);
}

/* Returns the group leader that samples for this event, which then has no period of its own. */
static const struct event *sampling_leader(const EventTable *events, const struct event *event)
{
	if (event->attr.sample_period || event->internal)
		return NULL;
	for (unsigned i = event->index; i-- > 0;) {
		const struct event *other = event_table_at(events, i);
		if (other->attr.sample_period) {
			bool group = other->attr.read_format & PERF_FORMAT_GROUP;
			return group && attr_reads_counters(&other->attr) ? other : NULL;
		}
	}
	return NULL;
}

static void follow_leader(struct perf_event_attr *attr, const struct perf_event_attr *leader)
{
	/* The raw data has the leader's format, which perf would read as the member's. */
	attr->sample_type = leader->sample_type & ~(uint64_t)PERF_SAMPLE_RAW;
	attr->branch_sample_type = leader->branch_sample_type;
	attr->sample_regs_intr = leader->sample_regs_intr;
	attr->sample_max_stack = leader->sample_max_stack;
	attr->freq = leader->freq;
	attr->sample_period = leader->sample_period;
}

/* As `perf record --off-cpu` has it, less the raw payload that only newer perf understands. */
static struct perf_event_attr offcpu_attr(const struct perf_event_attr *like, bool cgroup,
					  bool details)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_BPF_OUTPUT,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN |
			       (cgroup ? PERF_SAMPLE_CGROUP : 0) |
			       (details ? WAIT_SAMPLE_FIELDS : 0),
		.use_clockid = like->use_clockid,
		.clockid = like->clockid,
	};
	return attr_normal_form(&attr);
}

static struct perf_event_attr chunk_attr(const NormalForm *form, const struct event *event,
					 bool periods_vary)
{
	struct perf_event_attr attr = event->attr;
	if (event == form->imported_offcpu)
		return offcpu_attr(&attr, attr.sample_type & (PERF_SAMPLE_CGROUP | PERF_SAMPLE_RAW),
				   attr_has_wait_details(&attr));

	const struct event *leader = sampling_leader(form->source, event);
	if (leader)
		follow_leader(&attr, &leader->attr);
	if (attr_copies_stacks(&attr) || attr_walks_stacks(&attr))
		attr.exclude_callchain_user = false;
	if (periods_vary)
		attr.sample_type |= PERF_SAMPLE_PERIOD;
	return attr_normal_form(&attr);
}

static struct error *make_up_ids(EventTable *events)
{
	struct counter counter = { .id = FIRST_MADE_UP_ID, .cpu = -1, .tid = -1 };
	for (unsigned i = 0; i < event_table_count(events); i++) {
		struct event *event = event_table_at(events, i);
		if (event->counters->len)
			continue;
		while (event_table_find(events, counter.id))
			counter.id++;
		TRY(event_table_add_counter(events, event, counter));
	}
	return NULL;
}

static struct error *make_events(NormalForm *form, const struct pipeline_options *options)
{
	const struct event *offcpu_switch = options->offcpu_switch;
	unsigned count = event_table_count(form->source);
	bool periods_vary = event_table_any(form->source, attr_reads_counters);
	for (unsigned i = 0; i < count; i++) {
		const struct event *event = event_table_at(form->source, i);
		if (g_strcmp0(event->name, OFFCPU_EVENT_NAME) == 0 &&
		    event != options->kernel_waits)
			form->imported_offcpu = event;
	}

	struct event *added;
	for (unsigned i = 0; i < count; i++) {
		const struct event *event = event_table_at(form->source, i);
		struct perf_event_attr attr = chunk_attr(form, event, periods_vary);
		if (options->kallsyms && attr_has_private_callchain(&event->attr)) {
			attr.sample_type &= ~(uint64_t)PERF_SAMPLE_CALLCHAIN;
			attr.exclude_callchain_user = false;
		}
		if (event == options->kernel_waits)
			attr = offcpu_attr(&attr, attr.sample_type & PERF_SAMPLE_CGROUP, true);
		TRY(event_table_add_copy(form->events, event, &attr, &added));
		if (event == options->kernel_waits)
			form->derived_offcpu = added;
		form->counters_taken[i] = event->counters->len;
	}
	/* A download holds sched_switch beside the offcpu-time that was derived from it. */
	if (offcpu_switch && !form->imported_offcpu) {
		const struct perf_event_attr *like = &offcpu_switch->attr;
		struct perf_event_attr attr =
			offcpu_attr(like, like->sample_type & PERF_SAMPLE_CGROUP, form->live);
		TRY(event_table_add(form->events, &attr, OFFCPU_EVENT_NAME, &added));
		form->derived_offcpu = added;
	}
	return make_up_ids(form->events);
}

struct error *normal_form_new(const struct pipeline_options *options, NormalForm **out)
{
	unsigned count = event_table_count(options->events);
	if (count == 0)
		return error_new(ERROR_INVALID, "the recording has no events");

	NormalForm *form = g_new0(NormalForm, 1);
	form->source = options->events;
	form->events = event_table_new();
	form->counters_taken = g_new0(unsigned, count);
	form->hooks = options->hooks;
	form->live = options->stream && !options->stream->imported;
	form->buffer = g_byte_array_new();
	struct error *err = make_events(form, options);
	if (err) {
		normal_form_free(form);
		return err;
	}
	*out = form;
	return NULL;
}

void normal_form_free(NormalForm *form)
{
	if (!form)
		return;
	event_table_free(form->events);
	g_free(form->counters_taken);
	g_byte_array_unref(form->buffer);
	g_free(form);
}

const EventTable *normal_form_events(const NormalForm *form)
{
	return form->events;
}

const struct event *normal_form_derived_offcpu(const NormalForm *form)
{
	return form->derived_offcpu;
}

const struct event *normal_form_live_offcpu(const NormalForm *form)
{
	return form->live ? form->derived_offcpu : NULL;
}

bool normal_form_imports_offcpu(const NormalForm *form)
{
	return form->imported_offcpu;
}

static struct error *take_counters(NormalForm *form, const struct event *source)
{
	struct event *event = event_table_at(form->events, source->index);
	unsigned *taken = &form->counters_taken[source->index];
	for (; *taken < source->counters->len; ++*taken)
		TRY(event_table_add_counter(
			form->events, event,
			g_array_index(source->counters, struct counter, *taken)));
	return NULL;
}

struct error *normal_form_refresh(NormalForm *form)
{
	for (unsigned i = 0; i < event_table_count(form->source); i++)
		TRY(take_counters(form, event_table_at(form->source, i)));
	return NULL;
}

const struct event *normal_form_find(NormalForm *form, uint64_t id)
{
	if (id == 0)
		return NULL; /* which a table takes for its first event */
	const struct event *event = event_table_find(form->events, id);
	if (G_LIKELY(event))
		return event;
	const struct event *source = event_table_find(form->source, id);
	if (!source)
		return NULL;
	/* A failure comes again, and is reported, when the chunk is cut. */
	error_free(take_counters(form, source));
	return event_table_find(form->events, id);
}

/* Returns id if the event lists it, else an id that the event does list. */
static uint64_t valid_id(NormalForm *form, const struct event *event, uint64_t id)
{
	return normal_form_find(form, id) == event ? id : event_first_id(event);
}

static struct error *read_offcpu_payload(struct sample *sample)
{
	struct cursor payload = cursor_over(sample->raw);
	sample->pid = cursor_u32(&payload);
	sample->tid = cursor_u32(&payload);
	sample->period = cursor_u64(&payload);
	sample->callchain = cursor_array(&payload, cursor_u64(&payload), sizeof(uint64_t));
	sample->cgroup = cursor_u64(&payload);
	TRY(cursor_check(&payload, "the payload of an offcpu-time sample"));

	/* The sample itself was taken in the BPF program, so its own address says nothing. */
	uint16_t mode = PERF_RECORD_MISC_USER;
	sample->ip = 0;
	for (struct cursor chain = cursor_over(sample->callchain);
	     cursor_left(&chain) && !sample->ip;) {
		uint64_t entry = cursor_u64(&chain);
		if (!callchain_is_marker(entry))
			sample->ip = entry;
		else
			mode = entry == PERF_CONTEXT_KERNEL ? PERF_RECORD_MISC_KERNEL
							    : PERF_RECORD_MISC_USER;
	}
	sample->misc = (sample->misc & ~PERF_RECORD_MISC_CPUMODE_MASK) | mode;
	return NULL;
}

/* The kernel stops at exactly the limit. A deeper stack was unwound by someone else. */
static bool stack_is_full(const struct sample *sample)
{
	size_t limit = event_max_stack(sample->event);
	if (G_LIKELY(sample_depth(sample) < limit))
		return false;
	size_t frames = 0;
	for (size_t i = 0; i < sample_depth(sample); i++) {
		if (sample_entry(sample, i) == CONTEXT_USER_DEFERRED)
			break;
		frames += !callchain_is_marker(sample_entry(sample, i));
	}
	return frames == limit;
}

struct error *normal_form_sample(NormalForm *form, struct sample *sample, uint64_t time,
				 bool *unchanged)
{
	const struct event *source = sample->event;
	const struct event *event = event_table_at(form->events, source->index);
	uint64_t id = valid_id(form, event, sample->id);

	*unchanged = source->attr.sample_type == event->attr.sample_type &&
		     source->attr.branch_sample_type == event->attr.branch_sample_type &&
		     id == sample->id && time == sample->time &&
		     sample_depth(sample) <= STACK_DEPTH_MAX;
	if (G_UNLIKELY(source == form->imported_offcpu) && sample->raw.size)
		TRY(read_offcpu_payload(sample));
	if (stack_is_full(sample))
		sample->misc |= MISC_STACK_CUT;
	sample->event = event;
	sample->id = id;
	sample->time = time;
	return NULL;
}

static struct error *rewrite_mmap(NormalForm *form, const struct record *record,
				  struct sample_id *sample_id)
{
	struct mmap_record mmap;
	TRY(mmap_record_parse(record, &mmap));
	mmap.time = sample_id->time;
	mmap.synthesized = form->synthesizing;
	if (mmap_is_host_code(&mmap) && form->hooks.identify)
		form->hooks.identify(form->hooks.context, &mmap);
	mmap_record_write(form->buffer, &mmap, sample_id);
	return NULL;
}

static struct error *rewrite_lost(NormalForm *form, const struct record *record,
				  struct sample_id *sample_id)
{
	struct lost_record lost;
	TRY(lost_record_parse(record, &lost));
	if (normal_form_find(form, lost.id))
		sample_id->id = lost.id;
	lost_record_write(form->buffer, PERF_RECORD_LOST, lost.count, sample_id);
	return NULL;
}

static struct error *rewrite_throttle(NormalForm *form, const struct record *record,
				      struct sample_id *sample_id)
{
	struct cursor fields = record_fields(record);
	cursor_u64(&fields); /* the time once more */
	uint64_t id = cursor_u64(&fields);
	uint64_t stream_id = cursor_u64(&fields);
	TRY(cursor_check(&fields, "a THROTTLE record"));
	if (normal_form_find(form, id))
		sample_id->id = id;

	size_t start = record_begin(form->buffer, record->type, record->misc);
	put_u64(form->buffer, sample_id->time);
	put_u64(form->buffer, sample_id->id);
	put_u64(form->buffer, stream_id);
	record_end(form->buffer, start, sample_id);
	return NULL;
}

/* A record too short for its fields must not take them from the new trailer. */
static struct error *check_fields(const struct record *record)
{
	union {
		struct comm_record comm;
		struct task_record task;
		struct cgroup_record cgroup;
		struct lost_record lost;
	} fields;

	switch (record->type) {
	case PERF_RECORD_COMM:
		return comm_record_parse(record, &fields.comm);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return task_record_parse(record, &fields.task);
	case PERF_RECORD_CGROUP:
		return cgroup_record_parse(record, &fields.cgroup);
	case PERF_RECORD_LOST_SAMPLES:
		return lost_record_parse(record, &fields.lost);
	default:
		return NULL;
	}
}

static struct error *rewrite_trailer(NormalForm *form, const struct record *record,
				     const struct sample_id *sample_id)
{
	TRY(check_fields(record));
	if (record->bytes.size + NORMAL_TRAILER_SIZE > RECORD_MAX_SIZE)
		return NULL;
	struct cursor fields = record_fields(record);
	size_t start = record_begin(form->buffer, record->type, record->misc);
	put_span(form->buffer, cursor_rest(&fields));
	record_end(form->buffer, start, sample_id);
	return NULL;
}

static struct error *rewrite(NormalForm *form, const struct record *record, size_t trailer_size,
			     struct sample_id sample_id, struct record *out)
{
	struct record bare = *record;
	bare.bytes.size -= trailer_size;
	g_byte_array_set_size(form->buffer, 0);
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		TRY(rewrite_mmap(form, &bare, &sample_id));
		break;
	case PERF_RECORD_LOST:
		TRY(rewrite_lost(form, &bare, &sample_id));
		break;
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		TRY(rewrite_throttle(form, &bare, &sample_id));
		break;
	default:
		TRY(rewrite_trailer(form, &bare, &sample_id));
	}
	*out = form->buffer->len ? record_in(form->buffer) : (struct record){ 0 };
	return NULL;
}

struct error *normal_form_record(NormalForm *form, const struct record *record, uint64_t time,
				 struct record *out)
{
	const struct event *source;
	struct sample_id sample_id;
	TRY(record_event(form->source, record, &source));
	TRY(record_sample_id(source, record, &sample_id));
	sample_id.id = valid_id(form, event_table_at(form->events, source->index), sample_id.id);
	sample_id.time = time;
	return rewrite(form, record, record_trailer_size(source), sample_id, out);
}

struct error *normal_form_synthesized(NormalForm *form, const struct record *record, uint64_t time,
				      struct record *out)
{
	if (record->bytes.size < RECORD_HEADER_SIZE + NORMAL_TRAILER_SIZE)
		return error_new(ERROR_INVALID, "a description is not in normal form");
	struct sample_id sample_id = normal_record_sample_id(record);
	if (!normal_form_find(form, sample_id.id))
		sample_id.id = event_first_id(event_table_at(form->events, 0));
	sample_id.time = time;
	form->synthesizing = true;
	struct error *err = rewrite(form, record, NORMAL_TRAILER_SIZE, sample_id, out);
	form->synthesizing = false;
	return err;
}

struct record normal_form_loss(NormalForm *form, uint64_t id, uint32_t cpu, uint64_t count,
			       uint64_t time)
{
	if (!normal_form_find(form, id))
		id = event_first_id(event_table_at(form->events, 0));
	struct sample_id sample_id = {
		.pid = PERF_NO_ID, .tid = PERF_NO_ID, .cpu = cpu, .time = time, .id = id
	};
	g_byte_array_set_size(form->buffer, 0);
	lost_record_write(form->buffer, PERF_RECORD_LOST, count, &sample_id);
	return record_in(form->buffer);
}

struct sample_id normal_record_sample_id(const struct record *record)
{
	struct cursor trailer = cursor_over(record->bytes);
	trailer.offset = record->bytes.size - NORMAL_TRAILER_SIZE;
	struct sample_id sample_id;
	sample_id.pid = cursor_u32(&trailer);
	sample_id.tid = cursor_u32(&trailer);
	sample_id.time = cursor_u64(&trailer);
	sample_id.cpu = (uint32_t)cursor_u64(&trailer);
	sample_id.id = cursor_u64(&trailer);
	return sample_id;
}

struct record record_in(const GByteArray *buffer)
{
	struct record record = { .bytes = span_of_array(buffer) };
	struct cursor header = cursor_over(record.bytes);
	record.type = cursor_u32(&header);
	record.misc = cursor_u16(&header);
	return record;
}
