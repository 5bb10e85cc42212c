#include "agent/pipeline/normal_form_private.h"

/* id if the event lists it, else one that it does list. */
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
				 bool *as_it_was)
{
	const struct event *source = sample->event;
	const struct event *event = event_table_at(form->events, source->index);
	uint64_t id = valid_id(form, event, sample->id);

	*as_it_was = source->attr.sample_type == event->attr.sample_type &&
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
				  struct origin *origin)
{
	struct mmap_record mmap;
	TRY(mmap_record_parse(record, &mmap));
	mmap.time = origin->time;
	mmap.described = form->describing;
	if (mmap_is_host_code(&mmap) && form->hooks.identify)
		form->hooks.identify(form->hooks.context, &mmap);
	mmap_record_write(form->buffer, &mmap, origin);
	return NULL;
}

static struct error *rewrite_lost(NormalForm *form, const struct record *record,
				  struct origin *origin)
{
	struct lost_record lost;
	TRY(lost_record_parse(record, &lost));
	if (normal_form_find(form, lost.id))
		origin->id = lost.id;
	lost_record_write(form->buffer, PERF_RECORD_LOST, lost.count, origin);
	return NULL;
}

static struct error *rewrite_throttle(NormalForm *form, const struct record *record,
				      struct origin *origin)
{
	struct cursor fields = record_fields(record);
	cursor_u64(&fields); /* the time once more */
	uint64_t id = cursor_u64(&fields);
	uint64_t stream_id = cursor_u64(&fields);
	TRY(cursor_check(&fields, "a THROTTLE record"));
	if (normal_form_find(form, id))
		origin->id = id;

	size_t start = record_begin(form->buffer, record->type, record->misc);
	put_u64(form->buffer, origin->time);
	put_u64(form->buffer, origin->id);
	put_u64(form->buffer, stream_id);
	record_end(form->buffer, start, origin);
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
				     const struct origin *origin)
{
	TRY(check_fields(record));
	if (record->bytes.size + NORMAL_TRAILER_SIZE > RECORD_MAX_SIZE)
		return NULL;
	struct cursor fields = record_fields(record);
	size_t start = record_begin(form->buffer, record->type, record->misc);
	put_span(form->buffer, cursor_rest(&fields));
	record_end(form->buffer, start, origin);
	return NULL;
}

static struct error *rewrite(NormalForm *form, const struct record *record, size_t trailer_size,
			     struct origin origin, struct record *out)
{
	struct record bare = *record;
	bare.bytes.size -= trailer_size;
	g_byte_array_set_size(form->buffer, 0);
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		TRY(rewrite_mmap(form, &bare, &origin));
		break;
	case PERF_RECORD_LOST:
		TRY(rewrite_lost(form, &bare, &origin));
		break;
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		TRY(rewrite_throttle(form, &bare, &origin));
		break;
	default:
		TRY(rewrite_trailer(form, &bare, &origin));
	}
	*out = form->buffer->len ? record_in(form->buffer) : (struct record){ 0 };
	return NULL;
}

struct error *normal_form_record(NormalForm *form, const struct record *record, uint64_t time,
				 struct record *out)
{
	const struct event *source;
	struct origin origin;
	TRY(record_event(form->source, record, &source));
	TRY(record_origin(source, record, &origin));
	origin.id = valid_id(form, event_table_at(form->events, source->index), origin.id);
	origin.time = time;
	return rewrite(form, record, record_trailer_size(source), origin, out);
}

struct error *normal_form_description(NormalForm *form, const struct record *record, uint64_t time,
				      struct record *out)
{
	if (record->bytes.size < RECORD_HEADER_SIZE + NORMAL_TRAILER_SIZE)
		return error_new(ERROR_INVALID, "a description is not in normal form");
	struct origin origin = normal_origin(record);
	if (!normal_form_find(form, origin.id))
		origin.id = event_first_id(event_table_at(form->events, 0));
	origin.time = time;
	form->describing = true;
	struct error *err = rewrite(form, record, NORMAL_TRAILER_SIZE, origin, out);
	form->describing = false;
	return err;
}

struct record normal_form_loss(NormalForm *form, uint64_t id, uint32_t cpu, uint64_t count,
			       uint64_t time)
{
	if (!normal_form_find(form, id))
		id = event_first_id(event_table_at(form->events, 0));
	struct origin origin = {
		.pid = PERF_NO_ID, .tid = PERF_NO_ID, .cpu = cpu, .time = time, .id = id
	};
	g_byte_array_set_size(form->buffer, 0);
	lost_record_write(form->buffer, PERF_RECORD_LOST, count, &origin);
	return record_in(form->buffer);
}

struct origin normal_origin(const struct record *record)
{
	struct cursor trailer = cursor_over(record->bytes);
	trailer.offset = record->bytes.size - NORMAL_TRAILER_SIZE;
	struct origin origin;
	origin.pid = cursor_u32(&trailer);
	origin.tid = cursor_u32(&trailer);
	origin.time = cursor_u64(&trailer);
	origin.cpu = (uint32_t)cursor_u64(&trailer);
	origin.id = cursor_u64(&trailer);
	return origin;
}

struct record record_in(const GByteArray *buffer)
{
	struct record record = { .bytes = span_of_array(buffer) };
	struct cursor header = cursor_over(record.bytes);
	record.type = cursor_u32(&header);
	record.misc = cursor_u16(&header);
	return record;
}
