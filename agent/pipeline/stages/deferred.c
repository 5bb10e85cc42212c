#include "agent/pipeline/stages/deferred.h"

#include "agent/pipeline/stage.h"
#include "shared/perf/sideband.h"

/* In the queue, followed by size bytes of record. */
struct held {
	enum item_kind kind;
	uint32_t type, tid;
	uint16_t misc;
	bool waits;
	uint64_t size, time, cookie;
};

struct parked {
	GList in_all, in_thread;
	struct held held;
	uint8_t bytes[];
};

typedef struct deferred {
	struct stage stage;
	const EventTable *events;
	uint64_t now;
	bool finishing; /* no more stacks will come */

	/* Positions count from the stream's start; those before dropped are gone from queue. */
	GByteArray *queue;
	uint64_t dropped, front;
	GHashTable *stacks; /* the stacks in the queue: stack_key() to position + 1 */

	GQueue parked;
	GHashTable *parked_by_tid; /* to a GQueue */
	size_t parked_bytes;

	GByteArray *callchain;
} Deferred;

static bool sample_awaits_stack(const struct sample *sample)
{
	size_t depth = sample_depth(sample);
	return depth >= 2 && sample_entry(sample, depth - 2) == CONTEXT_USER_DEFERRED;
}

static uint64_t queue_end(const Deferred *deferred)
{
	return deferred->dropped + deferred->queue->len;
}

static struct record held_record(const struct held *held, const uint8_t *bytes)
{
	return (struct record){ held->type, held->misc, { bytes, held->size } };
}

static struct record queue_at(const Deferred *deferred, uint64_t position, struct held *held)
{
	const uint8_t *at = deferred->queue->data + (position - deferred->dropped);
	memcpy(held, at, sizeof(*held));
	return held_record(held, at + sizeof(*held));
}

static void *stack_key(const struct held *held)
{
	return GSIZE_TO_POINTER(held->cookie * UINT64_C(0x9e3779b97f4a7c15) + held->tid);
}

static struct error *stack_parse(const struct record *record, uint64_t *cookie, struct span *frames)
{
	struct cursor fields = record_fields(record);
	fields.input.size -= NORMAL_TRAILER_SIZE;
	*cookie = cursor_u64(&fields);
	*frames = cursor_array(&fields, cursor_u64(&fields), sizeof(uint64_t));
	return cursor_check(&fields, "a CALLCHAIN_DEFERRED record");
}

/* Whether the queue holds the stack that this sample waits for. */
static bool find_stack(const Deferred *deferred, const struct held *sample, struct record *stack)
{
	size_t found = GPOINTER_TO_SIZE(g_hash_table_lookup(deferred->stacks, stack_key(sample)));
	if (!found)
		return false;
	struct held held;
	*stack = queue_at(deferred, found - 1, &held);
	return held.tid == sample->tid && held.cookie == sample->cookie;
}

/* Passes on a sample that waits, with its stack if that has come. */
static struct error *release(Deferred *deferred, const struct held *held,
			     const struct record *record)
{
	struct sample sample;
	struct record stack;
	struct span frames = { 0 };
	uint64_t cookie;
	TRY(sample_parse(deferred->events, record, &sample));
	if (find_stack(deferred, held, &stack))
		TRY(stack_parse(&stack, &cookie, &frames));

	GByteArray *callchain = g_byte_array_set_size(deferred->callchain, 0);
	put_bytes(callchain, sample.callchain.data, sample.callchain.size - 2 * sizeof(uint64_t));
	if (frames.size && load_u64(frames.data) != PERF_CONTEXT_USER)
		put_u64(callchain, PERF_CONTEXT_USER);
	put_span(callchain, frames);
	sample.callchain = span_of_array(callchain);
	sample.misc = held->misc;
	if (!frames.size || frames.size / sizeof(uint64_t) == event_max_stack(sample.event))
		sample.misc |= MISC_STACK_CUT;
	return stage_pass_sample(&deferred->stage, &sample);
}

static GQueue *parked_of(const Deferred *deferred, uint32_t tid)
{
	return g_hash_table_lookup(deferred->parked_by_tid, GUINT_TO_POINTER(tid));
}

static void park(Deferred *deferred, const struct held *held, const struct record *record)
{
	struct parked *parked = g_malloc0(sizeof(*parked) + held->size);
	parked->in_all.data = parked->in_thread.data = parked;
	parked->held = *held;
	memcpy(parked->bytes, record->bytes.data, held->size);

	GQueue *thread = parked_of(deferred, held->tid);
	if (!thread) {
		thread = g_new0(GQueue, 1);
		g_hash_table_insert(deferred->parked_by_tid, GUINT_TO_POINTER(held->tid), thread);
	}
	g_queue_push_tail_link(thread, &parked->in_thread);
	g_queue_push_tail_link(&deferred->parked, &parked->in_all);
	deferred->parked_bytes += sizeof(*parked) + held->size;
}

static struct error *unpark(Deferred *deferred, struct parked *leaving)
{
	g_autofree struct parked *parked = leaving;
	GQueue *thread = parked_of(deferred, parked->held.tid);
	g_queue_unlink(thread, &parked->in_thread);
	if (g_queue_is_empty(thread))
		g_hash_table_remove(deferred->parked_by_tid, GUINT_TO_POINTER(parked->held.tid));
	g_queue_unlink(&deferred->parked, &parked->in_all);
	deferred->parked_bytes -= sizeof(*parked) + parked->held.size;

	struct record record = held_record(&parked->held, parked->bytes);
	return release(deferred, &parked->held, &record);
}

/* The thread's parked samples with this cookie, or with any for NULL. */
static struct error *unpark_thread(Deferred *deferred, uint32_t tid, const uint64_t *cookie)
{
	const GQueue *thread = parked_of(deferred, tid);
	for (GList *at = thread ? thread->head : NULL; at;) {
		struct parked *parked = at->data;
		at = at->next;
		if (!cookie || parked->held.cookie == *cookie)
			TRY(unpark(deferred, parked));
	}
	return NULL;
}

static struct error *unpark_overdue(Deferred *deferred, uint64_t time)
{
	struct parked *parked;
	while ((parked = g_queue_peek_head(&deferred->parked)) &&
	       (time_between(parked->held.time, time) > DEFERRED_PARK_NS ||
		deferred->parked_bytes > DEFERRED_PARK_BYTES))
		TRY(unpark(deferred, parked));
	return NULL;
}

/* Whether the record changes the name or the mappings that the thread's samples would get. */
static bool changes_thread(const struct held *held)
{
	return held->kind == ITEM_RECORD &&
	       (held->type == PERF_RECORD_COMM || held->type == PERF_RECORD_FORK ||
		held->type == PERF_RECORD_EXIT);
}

static bool lacks_stack(const Deferred *deferred, const struct held *held)
{
	struct record stack;
	if (held->waits)
		return !find_stack(deferred, held, &stack);
	GQueue *thread = changes_thread(held) ? parked_of(deferred, held->tid) : NULL;
	if (!thread)
		return false;
	const struct parked *last = g_queue_peek_tail(thread);
	return !find_stack(deferred, &last->held, &stack);
}

static struct error *pass_stack(Deferred *deferred, const struct held *held)
{
	TRY(unpark_thread(deferred, held->tid, &held->cookie));
	void *key = stack_key(held);
	if (GPOINTER_TO_SIZE(g_hash_table_lookup(deferred->stacks, key)) == deferred->front + 1)
		g_hash_table_remove(deferred->stacks, key);
	return NULL;
}

static struct error *pass_front(Deferred *deferred, const struct held *held,
				const struct record *record)
{
	TRY(unpark_overdue(deferred, held->time));
	if (held->kind == ITEM_STACK)
		return pass_stack(deferred, held);
	if (held->waits) {
		if (deferred->finishing || !lacks_stack(deferred, held))
			return release(deferred, held, record);
		park(deferred, held, record);
		return NULL;
	}

	struct sample sample;
	struct item item = { .kind = held->kind, .time = held->time, .record = *record };
	if (held->kind == ITEM_SAMPLE) {
		TRY(sample_parse(deferred->events, record, &sample));
		sample.misc = held->misc;
		item.sample = &sample;
	} else if (changes_thread(held)) {
		TRY(unpark_thread(deferred, held->tid, NULL));
	}
	return stage_pass(&deferred->stage, &item);
}

/* Moves the queue's rest down once that is less than what has been passed on. */
static void compact(Deferred *deferred)
{
	size_t passed = deferred->front - deferred->dropped;
	if (passed && passed >= deferred->queue->len / 2) {
		g_byte_array_remove_range(deferred->queue, 0, passed);
		deferred->dropped = deferred->front;
	}
}

static struct error *drain(Deferred *deferred)
{
	while (deferred->front < queue_end(deferred)) {
		struct held held;
		struct record record = queue_at(deferred, deferred->front, &held);
		if (!deferred->finishing &&
		    time_between(held.time, deferred->now) <= DEFERRED_HOLD_NS &&
		    queue_end(deferred) - deferred->front <= DEFERRED_HOLD_BYTES &&
		    lacks_stack(deferred, &held))
			break;
		struct error *err = pass_front(deferred, &held, &record);
		deferred->front += sizeof(held) + held.size;
		TRY(err);
	}
	compact(deferred);
	return NULL;
}

/* Finds the item's thread and cookie. */
static struct error *read_thread_and_cookie(const struct item *item, struct held *held)
{
	*held = (struct held){ .kind = item->kind,
			       .type = item->record.type,
			       .misc = item->record.misc,
			       .time = item->time };
	if (item->kind == ITEM_SAMPLE) {
		const struct sample *sample = item->sample;
		held->type = PERF_RECORD_SAMPLE;
		held->misc = sample->misc;
		held->tid = sample->tid;
		held->waits = sample_awaits_stack(sample);
		if (held->waits)
			held->cookie = sample_entry(sample, sample_depth(sample) - 1);
	} else if (item->kind == ITEM_STACK) {
		struct span frames;
		held->tid = normal_record_sample_id(&item->record).tid;
		TRY(stack_parse(&item->record, &held->cookie, &frames));
	} else if (changes_thread(held) && held->type == PERF_RECORD_COMM) {
		struct comm_record comm;
		TRY(comm_record_parse(&item->record, &comm));
		held->tid = comm.tid;
	} else if (changes_thread(held)) {
		struct task_record task;
		TRY(task_record_parse(&item->record, &task));
		held->tid = task.tid;
	}
	return NULL;
}

static struct error *enqueue(Deferred *deferred, const struct item *item, struct held *held)
{
	GByteArray *queue = deferred->queue;
	size_t start = queue->len;
	put_space(queue, sizeof(*held));
	if (item->record.bytes.size) {
		put_span(queue, item->record.bytes);
	} else {
		g_autoptr(Error) too_large = sample_write(queue, item->sample);
		if (too_large) {
			/* The cutter meets the same limit, and counts the loss. */
			g_byte_array_set_size(queue, start);
			return stage_pass(&deferred->stage, item);
		}
		struct cursor header = cursor_over(span_of_array(queue));
		header.offset = start + sizeof(*held) + sizeof(uint32_t);
		held->misc = cursor_u16(&header);
		/* A stack that had to be shortened has lost its cookie. */
		struct sample written;
		held->size = queue->len - start - sizeof(*held);
		struct record record = held_record(held, queue->data + start + sizeof(*held));
		TRY(sample_parse(deferred->events, &record, &written));
		held->waits = sample_awaits_stack(&written);
	}
	held->size = queue->len - start - sizeof(*held);
	memcpy(queue->data + start, held, sizeof(*held));
	if (held->kind == ITEM_STACK)
		g_hash_table_insert(deferred->stacks, stack_key(held),
				    GSIZE_TO_POINTER(deferred->dropped + start + 1));
	return NULL;
}

static struct error *deferred_take(struct stage *stage, const struct item *item)
{
	Deferred *deferred = (Deferred *)stage;
	bool idle = deferred->queue->len == 0 && deferred->parked.length == 0;
	if (G_LIKELY(idle) && !(item->kind == ITEM_SAMPLE && sample_awaits_stack(item->sample)))
		return item->kind == ITEM_STACK ? NULL : stage_pass(&deferred->stage, item);

	struct held held;
	TRY(read_thread_and_cookie(item, &held));
	/*
	 * Samples that were overdue before this item are passed on first. Otherwise the result
	 * would depend on whether a cut came in between.
	 */
	deferred->now = item->time;
	TRY(drain(deferred));
	TRY(enqueue(deferred, item, &held));
	return drain(deferred);
}

static struct error *deferred_advance(struct stage *stage, uint64_t *time)
{
	Deferred *deferred = (Deferred *)stage;
	deferred->now = *time;
	TRY(drain(deferred));
	if (deferred->queue->len) {
		struct held held;
		queue_at(deferred, deferred->front, &held);
		*time = MIN(*time, time_between(1, held.time));
	}
	return unpark_overdue(deferred, *time);
}

static struct error *deferred_finish(struct stage *stage, uint64_t time)
{
	Deferred *deferred = (Deferred *)stage;
	deferred->finishing = true;
	TRY(drain(deferred));
	for (struct parked *parked; (parked = g_queue_peek_head(&deferred->parked));)
		TRY(unpark(deferred, parked));
	return NULL;
}

static void deferred_free(struct stage *stage)
{
	Deferred *deferred = (Deferred *)stage;
	for (GList *link; (link = g_queue_pop_head_link(&deferred->parked));)
		g_free(link->data);
	g_byte_array_unref(deferred->queue);
	g_hash_table_unref(deferred->stacks);
	g_hash_table_unref(deferred->parked_by_tid);
	g_byte_array_unref(deferred->callchain);
	g_free(deferred);
}

struct stage *deferred_new(const struct stage_setup *setup)
{
	Deferred *deferred = g_new(Deferred, 1);
	*deferred = (Deferred){
		.stage = { deferred_take, deferred_advance, deferred_finish, deferred_free },
		.events = normal_form_events(setup->form),
		.queue = g_byte_array_new(),
		.stacks = g_hash_table_new(NULL, NULL),
		.parked_by_tid = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.callchain = g_byte_array_new(),
	};
	return &deferred->stage;
}
