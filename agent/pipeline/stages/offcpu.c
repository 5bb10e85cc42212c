/*
 * This stage finds waits in the records of context switches. In a live stream it is a source of
 * open_waits.h. In an import it adds a sample of offcpu-time each time that a thread runs again.
 * docs/internals/exactness.md has the rules.
 */
#include "agent/bpf/idle_sleep.h"
#include "agent/pipeline/stages/open_waits.h"
#include "agent/pipeline/stages/thread_states.h"
#include "shared/perf/sideband.h"
#include "shared/perf/trace_format.h"

/* An interrupt can sample a thread just before the kernel records that it is back. */
#define SWITCH_IN_SLACK_NS NS_PER_MS

enum {
	CPUS_MAX = 8192,
	REPORTED_STATES = 0xff, /* of prev_state; the next bit says that it was preempted */
};

struct sleeper {
	struct thread_state thread;
	bool asleep;
	bool left;     /* its SWITCH out was seen */
	bool doubtful; /* records were lost since: it may have run, or exited */
	bool ran;      /* it was sampled, first at ran_time, with no SWITCH in */
	uint64_t ran_time;
	uint64_t since;      /* its switch out, or the end of the last loss */
	uint64_t certain_ns; /* how long it slept before the first loss */

	/* Of its sched_switch sample. */
	uint16_t misc;
	uint32_t pid, cpu;
	uint64_t ip, cgroup;
	GByteArray *callchain; /* only in an import */
};

typedef struct offcpu {
	struct stage stage;
	const struct event *sched_switch, *offcpu_time; /* the chunk's events */
	bool switch_records; /* without them, a sleep ends at the thread's next sample */
	OpenWaits *waits;    /* NULL in an import */
	const Machine *machine;
	TraceFormat *format;
	const struct trace_field *prev_state; /* NULL in an import, which keeps idle sleeps */
	ThreadStates *sleepers;
	/* The last record's time, in all and in each ring: a loss begins no sooner. */
	uint64_t last_time, last_time_by_cpu[CPUS_MAX];
} Offcpu;

static void sleeper_clear(void *state)
{
	struct sleeper *sleeper = state;
	if (sleeper->callchain)
		g_byte_array_unref(sleeper->callchain);
}

static struct sleeper *find_asleep(const Offcpu *offcpu, uint32_t tid)
{
	struct sleeper *sleeper = thread_states_find(offcpu->sleepers, tid);
	return sleeper && sleeper->asleep ? sleeper : NULL;
}

static struct sample sample_of(const Offcpu *offcpu, const struct sleeper *sleeper)
{
	return (struct sample){
		.event = offcpu->offcpu_time,
		.id = event_first_id(offcpu->offcpu_time),
		.misc = sleeper->misc,
		.pid = sleeper->pid,
		.tid = sleeper->thread.tid,
		.cpu = sleeper->cpu,
		.ip = sleeper->ip,
		.cgroup = sleeper->cgroup,
		.callchain =
			sleeper->callchain ? span_of_array(sleeper->callchain) : (struct span){ 0 },
	};
}

/* Without slept_until_now, the end of the sleep was lost, and only what is certain counts. */
static struct error *end_sleep(Offcpu *offcpu, struct sleeper *sleeper, uint64_t time,
			       bool slept_until_now)
{
	sleeper->asleep = false;
	if (offcpu->waits)
		return open_waits_abandon(offcpu->waits, sleeper->thread.tid,
					  slept_until_now ? time : 0);
	struct sample sample = sample_of(offcpu, sleeper);
	sample.time = time;
	sample.period =
		sleeper->certain_ns + (slept_until_now ? time_between(sleeper->since, time) : 0);
	return sample.period ? stage_pass_sample(&offcpu->stage, &sample) : NULL;
}

/* A kernel thread has neither user frames nor mappings. */
static bool falls_idle(const Offcpu *offcpu, const struct sample *sample)
{
	struct span state;
	if (!offcpu->prev_state || sample_kernel_depth(sample) < sample_depth(sample) ||
	    !trace_field_bytes(offcpu->prev_state, sample->raw, &state))
		return false;
	const struct process *process = machine_find_process(offcpu->machine, sample->pid);
	return is_idle_sleep(!process || !process_next_mapping(process, NULL),
			     trace_field_integer(offcpu->prev_state, state, 0) & REPORTED_STATES);
}

static struct error *begin_sleep(Offcpu *offcpu, const struct sample *sample)
{
	/* The idle task is no sleeper, and a dead thread switches out as tid -1. */
	if (sample->tid == 0 || sample->tid == PERF_NO_ID)
		return NULL;
	if (falls_idle(offcpu, sample))
		return open_waits_abandon(offcpu->waits, sample->tid, 0);
	struct sleeper *sleeper = thread_states_get(offcpu->sleepers, sample->tid);
	if (sleeper->thread.exited)
		return NULL;
	*sleeper = (struct sleeper){
		.thread = sleeper->thread,
		.asleep = true,
		.since = sample->time,
		.misc = sample->misc,
		.pid = sample->pid,
		.cpu = sample->cpu,
		.ip = sample->ip,
		.cgroup = sample->cgroup,
		.callchain = sleeper->callchain,
	};
	if (offcpu->waits)
		return open_waits_begin(offcpu->waits,
					&(struct wait){ sample, WAIT_UNSTATED, sample->time });
	sleeper->callchain = sleeper->callchain ?: g_byte_array_new();
	g_byte_array_set_size(sleeper->callchain, 0);
	put_span(sleeper->callchain, sample->callchain);
	return NULL;
}

static struct error *follow_sample(Offcpu *offcpu, const struct sample *sample)
{
	bool leaving = sample->event == offcpu->sched_switch;
	struct sleeper *sleeper = find_asleep(offcpu, sample->tid);
	if (sleeper && !offcpu->switch_records) {
		TRY(end_sleep(offcpu, sleeper, sample->time, !sleeper->doubtful));
	} else if (sleeper && leaving) {
		TRY(end_sleep(offcpu, sleeper, sample->time, false));
	} else if (sleeper && !sleeper->ran) {
		sleeper->ran = true;
		sleeper->ran_time = sample->time;
	}
	return leaving ? begin_sleep(offcpu, sample) : NULL;
}

static struct error *follow_switch(Offcpu *offcpu, const struct item *item, uint32_t tid)
{
	struct sleeper *sleeper = find_asleep(offcpu, tid);
	bool back = !(item->record.misc & PERF_RECORD_MISC_SWITCH_OUT);
	/* It may have fallen asleep before this stream, or in another cgroup. */
	if (!sleeper)
		return back && offcpu->waits ? open_waits_abandon(offcpu->waits, tid, item->time)
					     : NULL;
	if (back) {
		bool ran = sleeper->ran &&
			   time_between(sleeper->ran_time, item->time) > SWITCH_IN_SLACK_NS;
		return end_sleep(offcpu, sleeper, item->time, !ran);
	}
	if (sleeper->left)
		return end_sleep(offcpu, sleeper, item->time, false);
	sleeper->left = true;
	sleeper->ran = false;
	if (!offcpu->waits || sleeper->doubtful ||
	    !(item->record.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT))
		return NULL;
	struct sample where = sample_of(offcpu, sleeper);
	return open_waits_begin(offcpu->waits,
				&(struct wait){ &where, WAIT_RUNQUEUE, sleeper->since });
}

/* Any sleeper may have run on that CPU between the ring's last record and its LOST record. */
static struct error *follow_loss(Offcpu *offcpu, uint32_t cpu, uint64_t time)
{
	uint64_t begin = cpu < CPUS_MAX ? offcpu->last_time_by_cpu[cpu] : offcpu->last_time;
	for (const GList *at = thread_states_living(offcpu->sleepers); at; at = at->next) {
		struct sleeper *sleeper = at->data;
		if (offcpu->waits && sleeper->ran && sleeper->left)
			TRY(open_waits_abandon(offcpu->waits, sleeper->thread.tid, 0));
		if (!sleeper->doubtful && !(sleeper->ran && sleeper->left))
			sleeper->certain_ns = time_between(sleeper->since, begin);
		sleeper->doubtful = true;
		sleeper->ran = false;
		sleeper->since = time;
	}
	return offcpu->waits ? open_waits_doubt(offcpu->waits, begin, time) : NULL;
}

/* A thread that exits, or whose tid is given anew, has run since it last fell asleep. */
static struct error *follow_task(Offcpu *offcpu, const struct item *item)
{
	struct task_record task;
	TRY(task_record_parse(&item->record, &task));
	struct sleeper *sleeper = find_asleep(offcpu, task.tid);
	if (sleeper)
		TRY(end_sleep(offcpu, sleeper, item->time,
			      item->record.type == PERF_RECORD_EXIT && !offcpu->switch_records &&
				      !sleeper->doubtful));
	return thread_states_follow(offcpu->sleepers, &item->record, item->time);
}

static void record_time(Offcpu *offcpu, uint32_t cpu, uint64_t time)
{
	offcpu->last_time = time;
	if (cpu < CPUS_MAX)
		offcpu->last_time_by_cpu[cpu] = time;
}

static struct error *follow_record(Offcpu *offcpu, const struct item *item)
{
	struct sample_id sample_id = normal_record_sample_id(&item->record);
	switch (item->record.type) {
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		TRY(follow_switch(offcpu, item, sample_id.tid));
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		TRY(follow_task(offcpu, item));
		break;
	case PERF_RECORD_COMM:
		if (offcpu->waits) /* a file must always give the same chunks */
			thread_states_follow_exec(offcpu->sleepers, &item->record);
		break;
	case PERF_RECORD_LOST:
		TRY(follow_loss(offcpu, sample_id.cpu, item->time));
		break;
	default:
		break;
	}
	record_time(offcpu, sample_id.cpu, item->time);
	return NULL;
}

static struct error *offcpu_take(struct stage *stage, const struct item *item)
{
	Offcpu *offcpu = (Offcpu *)stage;
	if (item->kind == ITEM_SAMPLE) {
		TRY(follow_sample(offcpu, item->sample));
		record_time(offcpu, item->sample->cpu, item->time);
	} else if (item->kind == ITEM_RECORD) {
		TRY(follow_record(offcpu, item));
	}
	return stage_pass(&offcpu->stage, item);
}

static struct error *offcpu_finish(struct stage *stage, uint64_t time)
{
	Offcpu *offcpu = (Offcpu *)stage;
	for (const GList *at = thread_states_living(offcpu->sleepers); at; at = at->next) {
		struct sleeper *sleeper = at->data;
		/* A live stream's open waits end in the next stage, or go on in the next stream. */
		if (sleeper->asleep && (!offcpu->waits || sleeper->ran))
			TRY(end_sleep(offcpu, sleeper, time, !sleeper->doubtful && !sleeper->ran));
	}
	return NULL;
}

static void offcpu_free(struct stage *stage)
{
	Offcpu *offcpu = (Offcpu *)stage;
	thread_states_free(offcpu->sleepers);
	trace_format_free(offcpu->format);
	g_free(offcpu);
}

static bool has_switch_records(const struct perf_event_attr *attr)
{
	return attr->context_switch;
}

struct stage *offcpu_new(const struct stage_setup *setup)
{
	if (!normal_form_derived_offcpu(setup->form) || !setup->options->offcpu_switch)
		return NULL;

	Offcpu *offcpu = g_new0(Offcpu, 1);
	offcpu->stage =
		(struct stage){ .take = offcpu_take, .finish = offcpu_finish, .free = offcpu_free };
	offcpu->sched_switch = event_table_at(normal_form_events(setup->form),
					      setup->options->offcpu_switch->index);
	offcpu->offcpu_time = normal_form_derived_offcpu(setup->form);
	offcpu->switch_records = event_table_any(setup->options->events, has_switch_records);
	offcpu->waits = setup->waits;
	offcpu->machine = setup->machine;
	offcpu->format = trace_format_parse(&offcpu->sched_switch->tracepoint);
	offcpu->prev_state = setup->waits ? trace_format_find(offcpu->format, "prev_state") : NULL;
	offcpu->sleepers = thread_states_new(sizeof(struct sleeper), sleeper_clear);
	return &offcpu->stage;
}
