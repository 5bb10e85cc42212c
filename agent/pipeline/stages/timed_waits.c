#include "agent/pipeline/stages/timed_waits.h"

#include "agent/bpf/wait_abi.h"
#include "agent/pipeline/stages/open_waits.h"
#include "agent/symbols/kallsyms.h"
#include "shared/perf/sideband.h"
#include "shared/perf/stack_cut.h"

/* A wait's record is in its ring this long after the wait has ended. */
#define SENDING_NS NS_PER_MS

enum {
	WORD = sizeof(uint64_t),
};

struct held_stack {
	uint16_t misc;
	uint64_t ip;
	GByteArray *callchain; /* or NULL */
};

struct slot {
	struct wait_sum passed;
	struct held_stack stack;
	struct waker waker;
};

struct waiter {
	uint64_t born;
	uint64_t seen;         /* the time of its last record or snapshot */
	uint64_t back;         /* when its last single wait ended */
	uint64_t summed_until; /* when the last wait ended that has been passed on in a sum */
	uint64_t left;         /* when the wait with this stack began */
	struct held_stack stack;
	struct slot *slots; /* SUM_SLOTS of them, or NULL */
};

struct wait_history {
	GHashTable *waiters; /* by tid */
	uint64_t scheduler_start, scheduler_end;
};

typedef struct timed_waits {
	struct stage stage;
	const struct event *event;
	OpenWaits *open;
	WaitHistory *history;
	uint64_t start_ns;
	uint64_t cuts[2]; /* the last, and the one before */
	GByteArray *callchain;
} TimedWaits;

static void waiter_free(void *data)
{
	struct waiter *waiter = data;
	g_clear_pointer(&waiter->stack.callchain, g_byte_array_unref);
	for (unsigned i = 0; waiter->slots && i < SUM_SLOTS; i++)
		g_clear_pointer(&waiter->slots[i].stack.callchain, g_byte_array_unref);
	g_free(waiter->slots);
	g_free(waiter);
}

static void find_scheduler(void *context, uint64_t address, const char *name)
{
	WaitHistory *history = context;
	if (g_str_equal(name, "__sched_text_start"))
		history->scheduler_start = address;
	else if (g_str_equal(name, "__sched_text_end"))
		history->scheduler_end = address;
}

WaitHistory *wait_history_new(const char *kallsyms)
{
	WaitHistory *history = g_new0(WaitHistory, 1);
	history->waiters = g_hash_table_new_full(NULL, NULL, NULL, waiter_free);
	/* Where addresses are hidden, no kernel frame has a name. */
	error_free(kallsyms_visit_image(kallsyms, find_scheduler, history));
	return history;
}

void wait_history_free(WaitHistory *history)
{
	if (!history)
		return;
	g_hash_table_unref(history->waiters);
	g_free(history);
}

/* NULL if a later thread has the tid, as a snapshot can find. */
static struct waiter *get_waiter(WaitHistory *history, const struct wait_record *record)
{
	void *tid = GUINT_TO_POINTER(record->tid);
	struct waiter *waiter = g_hash_table_lookup(history->waiters, tid);
	if (waiter && waiter->born >= record->born)
		return waiter->born == record->born ? waiter : NULL;
	waiter = g_new0(struct waiter, 1);
	waiter->born = record->born;
	g_hash_table_insert(history->waiters, tid, waiter);
	return waiter;
}

static struct slot *get_slot(struct waiter *waiter, unsigned index)
{
	if (!waiter->slots)
		waiter->slots = g_new0(struct slot, SUM_SLOTS);
	return &waiter->slots[index];
}

/* Drops the frames of the BPF programs and their hook. A new thread has only its first frame. */
static void drop_own_frames(TimedWaits *waits, struct sample *where, bool is_new)
{
	size_t depth = sample_kernel_depth(where), first = 1;
	for (; first + is_new < depth; first++) {
		uint64_t address = sample_entry(where, first);
		if (address >= waits->history->scheduler_start &&
		    address < waits->history->scheduler_end)
			break;
	}
	if (first >= depth)
		return;
	put_u64(g_byte_array_set_size(waits->callchain, 0), PERF_CONTEXT_KERNEL);
	put_bytes(waits->callchain, where->callchain.data + first * WORD,
		  where->callchain.size - first * WORD);
	where->ip = sample_entry(where, first);
	where->callchain = span_of_array(waits->callchain);
}

static void hold_stack(struct held_stack *stack, const struct sample *where)
{
	*stack = (struct held_stack){ where->misc, where->ip,
				      stack->callchain ?: g_byte_array_new() };
	put_span(g_byte_array_set_size(stack->callchain, 0), where->callchain);
}

static void use_stack(struct sample *where, const struct held_stack *stack)
{
	bool held = stack->callchain && stack->callchain->len;
	where->misc = held ? stack->misc : misc_with_cut(PERF_RECORD_MISC_USER, CUT_WALK_LOST);
	where->ip = stack->ip;
	where->callchain = held ? span_of_array(stack->callchain) : (struct span){ 0 };
}

static struct wait_details details_of(const struct waker *waker)
{
	struct wait_details details = { .waker_pid = waker->pid, .waker_tid = waker->tid };
	memcpy(details.waker, waker->name, strnlen(waker->name, WAKER_NAME_SIZE - 1));
	return details;
}

/* Ends the parts of a time off the CPU that are over by now, and begins the one that is not. */
static struct error *pass_parts(TimedWaits *waits, const struct sums_record *record,
				const struct sample *where, uint64_t now)
{
	static const enum wait_state states[] = { WAIT_ASLEEP, WAIT_RUNQUEUE, WAIT_THROTTLED,
						  WAIT_RUNQUEUE };
	const struct wait_times *times = &record->head.times;
	const uint64_t ends[] = { times->woken, times->throttled, times->unthrottled, times->back };
	struct wait_details waker = details_of(&record->head.waker);
	bool goes_on = record->head.kind == WAIT_RECORD_SNAPSHOT;
	struct wait wait = { where, .since = times->left, .switches = record->switches };
	for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
		if (ends[i] <= wait.since)
			continue;
		wait.state = states[i];
		if (goes_on && (ends[i] > now || ends[i] == times->back))
			return open_waits_begin(waits->open, &wait);
		TRY(open_waits_end(waits->open, &wait, ends[i],
				   wait.state == WAIT_ASLEEP ? &waker : NULL));
		wait.since = ends[i];
	}
	return NULL;
}

static struct error *pass_sums(TimedWaits *waits, struct waiter *waiter,
			       const struct wait_sums *sums, struct sample where)
{
	struct wait wait = { &where, .since = MAX(sums->first, waiter->summed_until) };
	wait.since = MAX(wait.since, waits->start_ns);
	for (unsigned i = 0; i < SUM_SLOTS; i++) {
		const struct wait_sum *sum = &sums->slots[i];
		struct slot *slot = sum->count ? get_slot(waiter, i) : NULL;
		if (!slot || sum->count <= slot->passed.count || sum->ns <= slot->passed.ns)
			continue;
		uint64_t ns = sum->ns - slot->passed.ns, count = sum->count - slot->passed.count;
		slot->passed = *sum;
		waiter->summed_until = MAX(waiter->summed_until, sums->last);
		wait.state = i < WAIT_CLASSES ? WAIT_ASLEEP : WAIT_RUNQUEUE;
		use_stack(&where, &slot->stack);
		struct wait_details details = details_of(&slot->waker);
		details.count = count;
		/* What a reload has left over lies before the stream's start. */
		uint64_t time = MAX(sums->last, waits->start_ns + ns);
		TRY(open_waits_pass_summed(waits->open, &wait, time, ns, &details));
	}
	return NULL;
}

static void hold_example(struct waiter *waiter, const struct wait_record *record,
			 const struct sample *where)
{
	for (unsigned i = 0; i < SUM_SLOTS && where->callchain.size; i++) {
		if (!(record->slots >> i & 1))
			continue;
		hold_stack(&get_slot(waiter, i)->stack, where);
		if (i < WAIT_CLASSES)
			waiter->slots[i].waker = record->waker;
	}
}

/* A snapshot is taken some time after the moment that it is for. */
static struct error *take_snapshot(TimedWaits *waits, struct waiter *waiter,
				   const struct sums_record *record, const struct sample *where)
{
	const struct wait_times *times = &record->head.times;
	if (record->sums.last + SENDING_NS <= where->time || record->head.flags & WAIT_LAST)
		TRY(pass_sums(waits, waiter, &record->sums, *where));
	if (times->left && times->left < where->time && times->left >= waiter->back)
		return pass_parts(waits, record, where, where->time);
	if (!times->left && times->back + SENDING_NS <= where->time)
		return open_waits_abandon(waits->open, where->tid, 0);
	return NULL;
}

static struct error *take_record(TimedWaits *waits, struct waiter *waiter,
				 const struct sums_record *record, struct sample *where)
{
	const struct wait_record *head = &record->head;
	if (where->callchain.size)
		drop_own_frames(waits, where, head->flags & WAIT_FIRST);
	else if (waiter->left == head->times.left)
		use_stack(where, &waiter->stack);

	switch (head->kind) {
	case WAIT_RECORD_LEFT:
		waiter->left = head->times.left;
		hold_stack(&waiter->stack, where);
		return NULL;
	case WAIT_RECORD_ENDED:
		waiter->back = head->times.back;
		return pass_parts(waits, record, where, where->time);
	case WAIT_RECORD_EXAMPLE:
		hold_example(waiter, head, where);
		return open_waits_abandon(waits->open, where->tid, 0); /* if an end was lost */
	case WAIT_RECORD_SUMS:
		return pass_sums(waits, waiter, &record->sums, *where);
	default:
		return take_snapshot(waits, waiter, record, where);
	}
}

static struct error *take_sample(TimedWaits *waits, const struct sample *sample)
{
	struct sums_record record = { 0 };
	if (sample->raw.size < sizeof(record.head))
		return error_new(ERROR_INVALID, "the record of a wait is cut short");
	memcpy(&record, sample->raw.data, MIN(sample->raw.size, sizeof(record)));
	const struct wait_record *head = &record.head;
	struct waiter *waiter =
		head->born <= sample->time ? get_waiter(waits->history, head) : NULL;
	if (!waiter)
		return NULL;
	waiter->seen = sample->time;
	struct sample where = { .misc = sample->misc,
				.pid = head->pid,
				.tid = head->tid,
				.cpu = head->cpu,
				.ip = sample->ip,
				.time = sample->time,
				.cgroup = head->cgroup,
				.callchain = sample->callchain };
	TRY(take_record(waits, waiter, &record, &where));
	if (head->kind == WAIT_RECORD_SUMS && head->flags & WAIT_LAST)
		g_hash_table_remove(waits->history->waiters, GUINT_TO_POINTER(head->tid));
	return NULL;
}

/* The old program's last sums come after its mappings have gone. */
static struct error *follow_comm(TimedWaits *waits, const struct record *record)
{
	struct comm_record comm;
	TRY(comm_record_parse(record, &comm));
	struct waiter *waiter =
		g_hash_table_lookup(waits->history->waiters, GUINT_TO_POINTER(comm.tid));
	for (unsigned i = 0; waiter && waiter->slots && i < SUM_SLOTS; i++) {
		struct held_stack *stack = &waiter->slots[i].stack;
		if (!stack->callchain)
			continue;
		struct sample held = { .callchain = span_of_array(stack->callchain) };
		g_byte_array_set_size(stack->callchain, sample_kernel_depth(&held) * WORD);
		stack->misc = misc_with_cut(stack->misc, CUT_UNSTATED);
	}
	return NULL;
}

static struct error *timed_waits_take(struct stage *stage, const struct item *item)
{
	TimedWaits *waits = (TimedWaits *)stage;
	if (item->kind == ITEM_SAMPLE && item->sample->event == waits->event)
		return take_sample(waits, item->sample);
	if (item->kind == ITEM_RECORD && item->record.type == PERF_RECORD_COMM &&
	    item->record.misc & PERF_RECORD_MISC_COMM_EXEC)
		TRY(follow_comm(waits, &item->record));
	return stage_pass(stage, item);
}

static gboolean is_gone(void *tid, void *waiter, void *time)
{
	return ((struct waiter *)waiter)->seen < *(uint64_t *)time;
}

/* Forgets the threads whose last record was lost: two snapshots have lacked them. */
/* NOLINTNEXTLINE(readability-non-const-parameter): other stages lower the time. */
static struct error *timed_waits_advance(struct stage *stage, uint64_t *time)
{
	TimedWaits *waits = (TimedWaits *)stage;
	g_hash_table_foreach_remove(waits->history->waiters, is_gone, &waits->cuts[1]);
	waits->cuts[1] = waits->cuts[0];
	waits->cuts[0] = *time;
	return NULL;
}

static void timed_waits_free(struct stage *stage)
{
	g_byte_array_unref(((TimedWaits *)stage)->callchain);
	g_free(stage);
}

struct stage *timed_waits_new(const struct stage_setup *setup)
{
	if (!setup->options->kernel_waits)
		return NULL;

	TimedWaits *waits = g_new(TimedWaits, 1);
	*waits = (TimedWaits){
		.stage = { .take = timed_waits_take,
			   .advance = timed_waits_advance,
			   .free = timed_waits_free },
		.event = normal_form_live_offcpu(setup->form),
		.open = setup->waits,
		.history = setup->options->wait_history,
		.start_ns = setup->options->stream->origin.perf_ns,
		.callchain = g_byte_array_new(),
	};
	return &waits->stage;
}
