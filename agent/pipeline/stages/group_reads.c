/* This stage turns a sample that reads counters into a plain sample for each counter that rose. */
#include "agent/pipeline/stage.h"
#include "agent/pipeline/stages/thread_states.h"
#include "shared/perf/idle.h"

struct last_count {
	uint64_t id, count;
};

/* An inherited counter counts for each thread apart. */
struct thread_counts {
	struct thread_state thread;
	GArray *counts; /* struct last_count: one for each member and CPU that it ran on */
};

typedef struct group_reads {
	struct stage stage;
	const EventTable *source;
	NormalForm *form;
	bool without_idle;  /* a CPU-wide clock's sample leaves out the ticks that were excluded */
	GHashTable *counts; /* a set of struct last_count, by id */
	ThreadStates *threads;
} GroupReads;

static void thread_counts_clear(void *state)
{
	struct thread_counts *thread = state;
	if (thread->counts)
		g_array_unref(thread->counts);
}

static uint64_t *counter_count(GroupReads *reads, uint64_t id)
{
	struct last_count *last = g_hash_table_lookup(reads->counts, &id);
	if (!last) {
		last = g_new0(struct last_count, 1);
		last->id = id;
		g_hash_table_add(reads->counts, last);
	}
	return &last->count;
}

static uint64_t *thread_count(GroupReads *reads, uint64_t id, uint32_t tid)
{
	struct thread_counts *thread = thread_states_get(reads->threads, tid);
	if (!thread->counts)
		thread->counts = g_array_new(false, false, sizeof(struct last_count));
	unsigned i = 0;
	while (i < thread->counts->len &&
	       g_array_index(thread->counts, struct last_count, i).id != id)
		i++;
	if (i == thread->counts->len)
		g_array_append_vals(thread->counts, &(struct last_count){ .id = id }, 1);
	return &g_array_index(thread->counts, struct last_count, i).count;
}

/* The optional fields that are kept as bytes mean nothing under another layout. */
static void move_to_event(struct sample *sample, const struct event *event)
{
	const struct perf_event_attr *from = &sample->event->attr, *to = &event->attr;
	if (((from->sample_type ^ to->sample_type) & ~(uint64_t)PERF_SAMPLE_RAW) ||
	    from->branch_sample_type != to->branch_sample_type ||
	    from->sample_regs_intr != to->sample_regs_intr)
		sample->branches = sample->details = sample->page_sizes = (struct span){ 0 };
	if (event != sample->event)
		sample->raw = (struct span){ 0 };
	sample->event = event;
}

/* A clock's count goes on through the ticks for which the kernel makes no sample, idle ones too. */
static bool spans_excluded_ticks(const struct sample *leader, uint64_t elapsed_ns)
{
	const struct perf_event_attr *attr = &leader->event->attr;
	return attr_is_clock(attr) && !attr->inherit &&
	       (attr->exclude_idle || attr->exclude_kernel) &&
	       elapsed_ns > leader->period + leader->period / 2;
}

static struct error *take_count(GroupReads *reads, const struct sample *leader, bool inherited,
				uint64_t id, uint64_t count)
{
	const struct event *event = normal_form_find(reads->form, id);
	if (!event)
		return NULL; /* a counter of no event that was recorded */

	uint64_t *last =
		inherited ? thread_count(reads, id, leader->tid) : counter_count(reads, id);
	struct sample sample = *leader;
	/* Counters only rise: a lower count is a new thread's, whose FORK was lost. */
	sample.period = count >= *last ? count - *last : count;
	*last = count;
	if (sample.period == 0)
		return NULL;
	if (reads->without_idle && attr_is_clock(&event->attr) &&
	    spans_excluded_ticks(leader, sample.period))
		sample.period = leader->period;
	sample.id = id;
	sample.read = (struct span){ 0 };
	move_to_event(&sample, event);
	return stage_pass_sample(&reads->stage, &sample);
}

static void skip_times(struct cursor *values, uint64_t format)
{
	if (format & PERF_FORMAT_TOTAL_TIME_ENABLED)
		cursor_u64(values);
	if (format & PERF_FORMAT_TOTAL_TIME_RUNNING)
		cursor_u64(values);
}

/* Without ids, the values stand in the order of the events. */
static uint64_t id_by_position(const GroupReads *reads, const struct sample *leader,
			       uint64_t position)
{
	const EventTable *events = normal_form_events(reads->form);
	uint64_t index = leader->event->index + position;
	if (position == 0)
		return leader->id;
	if (index >= event_table_count(reads->source))
		return 0;

	/* Each event lists its counters in the same order of CPUs and threads. */
	const GArray *own = leader->event->counters;
	const struct event *member = event_table_at(events, index);
	for (unsigned i = 0; i < MIN(own->len, member->counters->len); i++)
		if (g_array_index(own, struct counter, i).id == leader->id)
			return g_array_index(member->counters, struct counter, i).id;
	return event_first_id(member);
}

static struct error *split(GroupReads *reads, const struct sample *leader)
{
	const struct perf_event_attr *attr =
		&event_table_at(reads->source, leader->event->index)->attr;
	uint64_t format = attr->read_format;
	bool group = format & PERF_FORMAT_GROUP;

	struct cursor values = cursor_over(leader->read);
	uint64_t members = group ? cursor_u64(&values) : 1;
	if (group)
		skip_times(&values, format);
	for (uint64_t i = 0; i < members; i++) {
		uint64_t count = cursor_u64(&values);
		if (!group)
			skip_times(&values, format);
		uint64_t id = format & PERF_FORMAT_ID ? cursor_u64(&values)
						      : id_by_position(reads, leader, i);
		if (format & PERF_FORMAT_LOST)
			cursor_u64(&values);
		TRY(cursor_check(&values, "the counts of a sample"));
		TRY(take_count(reads, leader, attr->inherit, id, count));
	}
	return NULL;
}

static struct error *group_reads_take(struct stage *stage, const struct item *item)
{
	GroupReads *reads = (GroupReads *)stage;
	if (item->kind == ITEM_SAMPLE && item->sample->read.size)
		return split(reads, item->sample);
	if (item->kind == ITEM_RECORD)
		TRY(thread_states_follow(reads->threads, &item->record, item->time));
	return stage_pass(&reads->stage, item);
}

static void group_reads_free(struct stage *stage)
{
	GroupReads *reads = (GroupReads *)stage;
	g_hash_table_unref(reads->counts);
	thread_states_free(reads->threads);
	g_free(reads);
}

struct stage *group_reads_new(const struct stage_setup *setup)
{
	if (!event_table_any(setup->options->events, attr_reads_counters))
		return NULL;

	GroupReads *reads = g_new(GroupReads, 1);
	*reads = (GroupReads){
		.stage = { .take = group_reads_take, .free = group_reads_free },
		.source = setup->options->events,
		.form = setup->form,
		.without_idle = setup->options->kallsyms != NULL,
		.counts = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.threads = thread_states_new(sizeof(struct thread_counts), thread_counts_clear),
	};
	return &reads->stage;
}
