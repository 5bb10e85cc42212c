#include "agent/pipeline/stages/open_waits.h"

#include "agent/pipeline/stages/thread_states.h"
#include "shared/perf/sideband.h"
#include "shared/perf/stack_cut.h"

enum {
	MISC_OF_STACK = PERF_RECORD_MISC_CPUMODE_MASK | MISC_STACK_CUT | MISC_CUT_CAUSE_MASK,
};

/* A thread's open wait, or else its last one. */
struct waiter {
	struct thread_state thread;
	bool open;
	bool presumed, has_pieces;
	bool stack_was_read; /* from outside, which is not tried again */
	enum wait_state state;
	uint64_t since, switches;
	uint64_t counted_until;
	uint64_t seen;  /* when a source last told of it */
	uint64_t ended; /* when its last wait ended */

	uint16_t misc;
	uint32_t pid, cpu;
	uint64_t ip, cgroup;
	GByteArray *callchain;
};

struct open_waits {
	struct stage stage;
	const struct event *event;
	uint64_t start_ns;
	struct pipeline_hooks hooks;
	ThreadStates *waiters;
	bool in_doubt, has_heir;
};

static void waiter_clear(void *state)
{
	struct waiter *waiter = state;
	if (waiter->callchain)
		g_byte_array_unref(waiter->callchain);
}

static struct waiter *get_waiter(OpenWaits *waits, uint32_t tid)
{
	struct waiter *waiter = thread_states_get(waits->waiters, tid);
	if (!waiter->callchain) {
		waiter->callchain = g_byte_array_new();
		waiter->counted_until = waits->start_ns;
	}
	return waiter;
}

static void set_stack(struct waiter *waiter, const struct sample *where)
{
	waiter->misc = where->misc;
	waiter->ip = where->ip;
	put_span(g_byte_array_set_size(waiter->callchain, 0), where->callchain);
}

/* sample has the thread, the stack, the time and the period. */
static struct error *pass_wait(OpenWaits *waits, struct sample sample, enum wait_state state,
			       uint16_t flags, const struct wait_details *details)
{
	sample.event = waits->event;
	sample.id = event_first_id(waits->event);
	sample.misc = misc_with_wait_state(sample.misc & MISC_OF_STACK, state) | flags;
	sample_set_wait(&sample, details);
	return stage_pass_sample(&waits->stage, &sample);
}

static struct sample sample_of(const OpenWaits *waits, const struct waiter *waiter, uint64_t time)
{
	return (struct sample){
		.event = waits->event,
		.misc = waiter->callchain->len ? waiter->misc
					       : misc_with_cut(PERF_RECORD_MISC_USER, CUT_ASLEEP),
		.pid = waiter->pid,
		.tid = waiter->thread.tid,
		.cpu = waiter->cpu,
		.ip = waiter->ip,
		.time = time,
		.period = time - waiter->counted_until,
		.cgroup = waiter->cgroup,
		.callchain = span_of_array(waiter->callchain),
	};
}

static struct error *pass_piece(OpenWaits *waits, struct waiter *waiter, uint64_t time,
				uint16_t flags, const struct wait_details *waker)
{
	struct sample sample = sample_of(waits, waiter, time);
	struct wait_details details = waker ? *waker : (struct wait_details){ 0 };
	details.elapsed_ns = time - waiter->since;
	details.count = 1;
	waiter->counted_until = time;
	waiter->has_pieces = true;
	return pass_wait(waits, sample, waiter->state, flags, &details);
}

static struct error *close_wait(OpenWaits *waits, struct waiter *waiter, uint64_t time,
				const struct wait_details *waker)
{
	if (!waiter->open)
		return NULL;
	waiter->open = false;
	waiter->ended = time;
	if (time > waiter->counted_until)
		return pass_piece(waits, waiter, time, 0, waker);
	/* Its pieces have promised a last one, whose nanosecond the thread's next wait gives up. */
	return waiter->has_pieces ? pass_piece(waits, waiter, waiter->counted_until + 1, 0, waker)
				  : NULL;
}

static bool is_known(const struct waiter *waiter)
{
	return waiter->open && !waiter->presumed;
}

static bool is_open(const struct waiter *waiter, const struct wait *wait)
{
	return is_known(waiter) && wait->since <= waiter->since;
}

static void start_wait(const OpenWaits *waits, struct waiter *waiter, uint64_t since)
{
	waiter->open = true;
	waiter->presumed = waiter->has_pieces = waiter->stack_was_read = false;
	waiter->switches = 0;
	waiter->since = since ? MAX(since, waits->start_ns) : waiter->counted_until;
	waiter->counted_until = MAX(waiter->counted_until, waiter->since);
}

static struct error *open_wait(OpenWaits *waits, struct waiter *waiter, const struct wait *wait)
{
	TRY(close_wait(waits, waiter, 0, NULL));
	/* A thread that is woken stays where it is until it runs. */
	if (!wait->since || wait->since != waiter->ended)
		set_stack(waiter, &(struct sample){ 0 });
	start_wait(waits, waiter, wait->since);
	return NULL;
}

static void update_wait(struct waiter *waiter, const struct wait *wait)
{
	waiter->state = wait->state;
	waiter->switches = wait->switches ?: waiter->switches;
	waiter->seen = wait->where->time;
	waiter->pid = wait->where->pid;
	waiter->cpu = wait->where->cpu;
	waiter->cgroup = wait->where->cgroup;
}

struct error *open_waits_begin(OpenWaits *waits, const struct wait *wait)
{
	struct waiter *waiter = get_waiter(waits, wait->where->tid);
	if (waiter->thread.exited)
		return NULL;
	if (!is_open(waiter, wait))
		TRY(open_wait(waits, waiter, wait));
	update_wait(waiter, wait);
	if (!waiter->callchain->len)
		set_stack(waiter, wait->where);
	return NULL;
}

struct error *open_waits_end(OpenWaits *waits, const struct wait *wait, uint64_t time,
			     const struct wait_details *waker)
{
	struct waiter *waiter = get_waiter(waits, wait->where->tid);
	if (time <= (waiter->open ? waiter->since : waiter->ended) && wait->since < time)
		return NULL; /* an earlier wait, which is counted */
	if (!is_open(waiter, wait))
		TRY(open_wait(waits, waiter, wait));
	update_wait(waiter, wait);
	if (wait->where->callchain.size)
		set_stack(waiter, wait->where);
	return close_wait(waits, waiter, time, waker);
}

struct error *open_waits_abandon(OpenWaits *waits, uint32_t tid, uint64_t time)
{
	struct waiter *waiter = thread_states_find(waits->waiters, tid);
	return waiter ? close_wait(waits, waiter, time, NULL) : NULL;
}

struct error *open_waits_pass_summed(OpenWaits *waits, const struct wait *wait, uint64_t time,
				     uint64_t total_ns, const struct wait_details *known)
{
	uint64_t elapsed_ns = MAX(time_between(wait->since, time), total_ns);
	uint64_t inside_ns = MIN(elapsed_ns, time_between(waits->start_ns, time));
	if (!total_ns || !inside_ns)
		return NULL;
	struct sample sample = *wait->where;
	sample.time = time;
	sample.period = (unsigned __int128)total_ns * inside_ns / elapsed_ns;
	struct wait_details details = *known;
	details.elapsed_ns = inside_ns;
	return sample.period ? pass_wait(waits, sample, wait->state, MISC_WAIT_SUMMED, &details)
			     : NULL;
}

void open_waits_presume(OpenWaits *waits, const struct sample *where)
{
	struct waiter *waiter = get_waiter(waits, where->tid);
	if (waiter->open)
		return;
	start_wait(waits, waiter, 0);
	update_wait(waiter, &(struct wait){ where });
	waiter->presumed = true;
}

struct error *open_waits_doubt(OpenWaits *waits, uint64_t begin, uint64_t end)
{
	waits->in_doubt = true;
	for (const GList *at = thread_states_living(waits->waiters); at; at = at->next) {
		struct waiter *waiter = at->data;
		if (!waiter->open)
			continue;
		TRY(close_wait(waits, waiter, waiter->presumed ? 0 : begin, NULL));
		start_wait(waits, waiter, end);
		waiter->state = WAIT_UNSTATED;
		waiter->presumed = true;
	}
	return NULL;
}

bool open_waits_in_doubt(const OpenWaits *waits)
{
	return waits->in_doubt;
}

void open_waits_end_doubt(OpenWaits *waits)
{
	waits->in_doubt = false;
}

void open_waits_sight(OpenWaits *waits, const struct sample *where, uint64_t switches)
{
	struct waiter *waiter = get_waiter(waits, where->tid);
	if (is_known(waiter) || waiter->thread.exited)
		return;
	if (!waiter->open)
		start_wait(waits, waiter, where->time);
	waiter->presumed = false;
	update_wait(waiter, &(struct wait){ where, .switches = switches });
	set_stack(waiter, where);
}

bool open_waits_knows(const OpenWaits *waits, uint32_t tid)
{
	const struct waiter *waiter = thread_states_find(waits->waiters, tid);
	return waiter && is_known(waiter);
}

void open_waits_list_others(const OpenWaits *waits, GHashTable *pids, GArray *tids)
{
	for (const GList *at = thread_states_living(waits->waiters); at; at = at->next) {
		const struct waiter *waiter = at->data;
		if (waiter->open && !g_hash_table_contains(pids, GUINT_TO_POINTER(waiter->pid)))
			g_array_append_val(tids, waiter->thread.tid);
	}
}

void open_waits_expect_heir(OpenWaits *waits)
{
	waits->has_heir = true;
}

void open_waits_inherit(OpenWaits *waits, const OpenWaits *finished)
{
	for (const GList *at = thread_states_living(finished->waiters); at; at = at->next) {
		const struct waiter *old = at->data;
		if (!is_known(old))
			continue;
		struct waiter *waiter = get_waiter(waits, old->thread.tid), fresh = *waiter;
		*waiter = *old;
		waiter->thread = fresh.thread;
		waiter->counted_until = MAX(old->counted_until, fresh.counted_until);
		waiter->callchain = fresh.callchain;
		put_span(waiter->callchain, span_of_array(old->callchain));
	}
}

static struct error *open_waits_take(struct stage *stage, const struct item *item)
{
	OpenWaits *waits = (OpenWaits *)stage;
	if (item->kind == ITEM_RECORD &&
	    (item->record.type == PERF_RECORD_FORK || item->record.type == PERF_RECORD_EXIT)) {
		struct task_record task;
		TRY(task_record_parse(&item->record, &task));
		TRY(open_waits_abandon(waits, task.tid, 0));
		TRY(thread_states_follow(waits->waiters, &item->record, item->time));
	} else if (item->kind == ITEM_RECORD) {
		thread_states_follow_exec(waits->waiters, &item->record);
	}
	return stage_pass(stage, item);
}

/* False if the stack may yet come: with the wait's end, or at a later cut. */
static bool complete_stack(OpenWaits *waits, struct waiter *waiter, uint64_t time)
{
	if (waiter->callchain->len || waiter->stack_was_read || !waiter->switches ||
	    !waits->hooks.read_stack)
		return true;
	struct sample sample = sample_of(waits, waiter, time);
	waiter->stack_was_read =
		waits->hooks.read_stack(waits->hooks.context, waiter->switches, &sample);
	if (waiter->stack_was_read)
		set_stack(waiter, &sample);
	return waiter->stack_was_read;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): other stages lower the time. */
static struct error *open_waits_advance(struct stage *stage, uint64_t *time)
{
	OpenWaits *waits = (OpenWaits *)stage;
	for (const GList *at = thread_states_living(waits->waiters); at; at = at->next) {
		struct waiter *waiter = at->data;
		if (is_known(waiter) && *time > waiter->counted_until &&
		    complete_stack(waits, waiter, *time))
			TRY(pass_piece(waits, waiter, *time, MISC_WAIT_GOES_ON, NULL));
	}
	return NULL;
}

static struct error *open_waits_finish(struct stage *stage, uint64_t time)
{
	OpenWaits *waits = (OpenWaits *)stage;
	for (const GList *at = thread_states_living(waits->waiters); at; at = at->next) {
		struct waiter *waiter = at->data;
		if (!is_known(waiter))
			continue;
		/* A stack that cannot be read tells that the thread may have run since it was seen.
		 */
		uint64_t end = complete_stack(waits, waiter, time) ? time : MIN(waiter->seen, time);
		if (!waits->has_heir)
			TRY(close_wait(waits, waiter, end, NULL));
		else if (time > waiter->counted_until)
			TRY(pass_piece(waits, waiter, time, MISC_WAIT_GOES_ON, NULL));
	}
	return NULL;
}

static void open_waits_free(struct stage *stage)
{
	thread_states_free(((OpenWaits *)stage)->waiters);
	g_free(stage);
}

OpenWaits *open_waits_new(const struct stage_setup *setup)
{
	if (!normal_form_live_offcpu(setup->form))
		return NULL;

	OpenWaits *waits = g_new(OpenWaits, 1);
	*waits = (OpenWaits){
		.stage = { open_waits_take, open_waits_advance, open_waits_finish,
			   open_waits_free },
		.event = normal_form_live_offcpu(setup->form),
		.start_ns = setup->options->stream->origin.perf_ns,
		.hooks = setup->options->hooks,
		.waiters = thread_states_new(sizeof(struct waiter), waiter_clear),
	};
	return waits;
}

const struct event *open_waits_event(const OpenWaits *waits)
{
	return waits->event;
}

struct stage *open_waits_stage(OpenWaits *waits)
{
	return &waits->stage;
}
