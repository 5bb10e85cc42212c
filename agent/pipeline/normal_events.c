#include "agent/pipeline/idle_ticks.h"
#include "agent/pipeline/normal_form_private.h"
#include "agent/unwind/unwinder.h"

/* Far above the kernel's ids, which count up from 1. */
#define FIRST_MADE_UP_ID (UINT64_C(1) << 48)

static bool reads_counters(const struct event *event)
{
	return event->attr.sample_type & PERF_SAMPLE_READ;
}

/* The leader that samples for this event, which then follows it and has no speed of its own. */
static const struct event *sampling_leader(const EventTable *events, const struct event *event)
{
	if (event->attr.sample_period || event->internal)
		return NULL;
	for (unsigned i = event->index; i-- > 0;) {
		const struct event *other = event_table_at(events, i);
		if (other->attr.sample_period) {
			bool group = other->attr.read_format & PERF_FORMAT_GROUP;
			return group && reads_counters(other) ? other : NULL;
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
static struct perf_event_attr offcpu_attr(const struct perf_event_attr *like, bool cgroup)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_BPF_OUTPUT,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN |
			       (cgroup ? PERF_SAMPLE_CGROUP : 0),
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
		return offcpu_attr(&attr,
				   attr.sample_type & (PERF_SAMPLE_CGROUP | PERF_SAMPLE_RAW));

	const struct event *leader = sampling_leader(form->source, event);
	if (leader)
		follow_leader(&attr, &leader->attr);
	if (event_copies_stacks(&attr))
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
	bool periods_vary = false;
	for (unsigned i = 0; i < count; i++) {
		const struct event *event = event_table_at(form->source, i);
		periods_vary |= reads_counters(event);
		if (g_strcmp0(event->name, OFFCPU_EVENT_NAME) == 0)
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
		TRY(event_table_add_copy(form->events, event, &attr, &added));
		form->counters_taken[i] = event->counters->len;
	}
	/* A download holds sched_switch beside the offcpu-time that was derived from it. */
	if (offcpu_switch && !form->imported_offcpu) {
		const struct perf_event_attr *like = &offcpu_switch->attr;
		struct perf_event_attr attr =
			offcpu_attr(like, like->sample_type & PERF_SAMPLE_CGROUP);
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
