#include "collector/query/results/thread_ranking.h"

#include "collector/query/exec/wait_stacks.h"

/* A thread is idle unless it has done 1% of other things, or has been held up for this long. */
#define HELD_UP_NS (100 * NS_PER_MS)

enum {
	BUSY_SHARE = 100,
	TIMER_DISCOUNT = 10,
	THREAD_MEMORY = 3 * sizeof(struct ranked_thread) + 2 * sizeof(struct thread_id),
};

struct ranker {
	GMutex mutex;
	const struct query *query;
	struct interner ids;
	GArray *threads; /* for each of ids */
};

struct cpu_event cpu_event_of(const struct plan_stream *stream)
{
	struct cpu_event found = { -1 };
	size_t index;
	json_t *event;

	json_array_foreach(stream->described_events, index, event) {
		enum quantity quantity =
			event_quantity(json_string_value(json_object_get(event, "name")));
		json_int_t frequency = json_integer_value(json_object_get(event, "frequency"));

		if (json_is_true(json_object_get(event, "internal")))
			continue;
		if (quantity == QUANTITY_CPU_NS)
			return (struct cpu_event){ (int)index, true };
		if (quantity == QUANTITY_CYCLES && found.index < 0)
			found = (struct cpu_event){ (int)index, false,
						    frequency > 0 ? NS_PER_SECOND / frequency : 0 };
	}
	return found;
}

static struct error *find_thread(struct ranker *ranker, const struct scanned_sample *scanned,
				 struct ranked_thread **thread)
{
	struct ranked_thread added = { { scanned->stream->host, scanned->task->pid,
					 scanned->task->tid } };
	uint32_t index = interner_add(&ranker->ids, &added.id);

	if (index == ranker->threads->len) {
		g_array_append_val(ranker->threads, added);
		TRY(budget_charge(ranker->query->plan->budget, THREAD_MEMORY));
	}
	*thread = &g_array_index(ranker->threads, struct ranked_thread, index);
	return NULL;
}

static struct error *add_sample(struct ranked_thread *thread, const struct run_set *set,
				const struct scanned_sample *scanned, const struct cpu_event *cpu)
{
	uint64_t period = scanned->sample->period;
	struct wait_meaning meaning;

	if (!scanned->wait) {
		thread->cpu_ns += cpu_event_time(cpu, period);
		return NULL;
	}
	TRY(wait_stack_classify(set->names, scanned->sample->stack, misc_wait_state(scanned->misc),
				&meaning));
	sum_add(&thread->waits, 1, period);
	thread->idle_ns += meaning.idle ? period : 0;
	thread->timer_ns += !meaning.idle && meaning.reason == REASON_TIMER ? period : 0;
	return NULL;
}

static struct error *take_block(void *context, const struct run_set *set,
				const struct filter_input *input, const struct block *block,
				const uint32_t *group_ids)
{
	struct ranker *ranker = context;
	struct cpu_event cpu = cpu_event_of(input->stream);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ranker->mutex);

	/* The bounds are for the lengths of waits. */
	if (selection_bounds_periods(ranker->query->selection))
		cpu.index = -1;
	for (uint32_t i = 0; i < block->samples->len; i++) {
		struct scanned_sample scanned = scanned_sample_at(input, block, group_ids, i);
		struct ranked_thread *thread = NULL;

		/* All idle CPUs share the tid 0. */
		if (!group_is_selected(scanned.group) ||
		    (!scanned.wait && (int)scanned.event != cpu.index) || scanned.task->tid == 0 ||
		    scanned.task->tid == PERF_NO_ID)
			continue;
		TRY(find_thread(ranker, &scanned, &thread));
		TRY(add_sample(thread, set, &scanned, &cpu));
	}
	return NULL;
}

static uint64_t held_up_ns(const struct ranked_thread *thread)
{
	return thread->waits.period - thread->idle_ns;
}

/* A thread that sleeps in a loop would otherwise go before every stall. */
static uint64_t weight_of(const struct ranked_thread *thread)
{
	return held_up_ns(thread) - thread->timer_ns + thread->timer_ns / TIMER_DISCOUNT;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_threads(const void *first, const void *second)
{
	const struct ranked_thread *a = first;
	const struct ranked_thread *b = second;
	int order = compare_numbers(a->idle, b->idle) ?:
		    compare_numbers(weight_of(b), weight_of(a)) ?:
		    compare_numbers(b->cpu_ns, a->cpu_ns);

	if (order || a->id.host != b->id.host)
		return order ?: strcmp(a->id.host, b->id.host);
	return compare_numbers(a->id.pid, b->id.pid) ?: compare_numbers(a->id.tid, b->id.tid);
}

struct error *threads_rank(struct query *query, GArray **out)
{
	g_autoptr(GArray) threads = g_array_new(false, false, sizeof(struct ranked_thread));
	struct ranker ranker = { .query = query,
				 .ids = interner_new(sizeof(struct thread_id)),
				 .threads = threads };

	g_mutex_init(&ranker.mutex);

	struct error *err =
		query_sum(query, &(struct query_options){ .all_events = true,
							  .blocks = &(struct block_consumer){
								  take_block, &ranker } });
	g_mutex_clear(&ranker.mutex);
	interner_clear(&ranker.ids);
	TRY(err);
	for (unsigned i = 0; i < threads->len; i++) {
		struct ranked_thread *thread = &g_array_index(threads, struct ranked_thread, i);

		thread->idle = held_up_ns(thread) < HELD_UP_NS &&
			       held_up_ns(thread) + thread->cpu_ns < thread->idle_ns / BUSY_SHARE;
	}
	g_array_sort(threads, compare_threads);
	*out = g_steal_pointer(&threads);
	return NULL;
}
