#include "collector/query/results/threads.h"

enum {
	DEFAULT_STEPS = 1000,
	IDLE_DISCOUNT = 100,
};

static void thread_clear(void *data)
{
	struct thread *thread = data;

	g_free(thread->comm);
	g_array_unref(thread->life.sightings);
	g_array_unref(thread->life.events);
	thread_lane_clear(&thread->lane);
	g_ptr_array_unref(thread->longest);
}

void threads_free(struct threads *threads)
{
	if (!threads)
		return;
	g_array_unref(threads->hosts);
	g_array_unref(threads->threads);
	g_array_unref(threads->functions);
	whole_waits_free(threads->waits);
	stack_table_free(threads->stacks);
	query_free(threads->lanes);
	query_free(threads->query);
	g_free(threads);
}

static uint64_t length_of(const struct threads *threads)
{
	return (uint64_t)threads->to_ns - (uint64_t)threads->from_ns;
}

static uint64_t step_for(uint64_t length_ns, unsigned steps)
{
	return MAX(length_ns / steps + (length_ns % steps != 0), 1);
}

static void choose_time(struct threads *threads, uint64_t step_ns)
{
	const struct selection *selection = threads->query->selection;
	int64_t first_ns = 0;
	int64_t last_ns = 0;

	plan_span(threads->query->plan, &first_ns, &last_ns);
	threads->has_time = first_ns <= last_ns || selection_is_bounded(selection);
	if (threads->has_time) {
		threads->from_ns = selection->from_ns == INT64_MIN ? first_ns : selection->from_ns;
		threads->to_ns = selection->to_ns == INT64_MAX ? MIN(last_ns, INT64_MAX - 1) + 1
							       : selection->to_ns;
		threads->to_ns = MAX(threads->to_ns, threads->from_ns);
	}
	threads->step_ns = step_ns ? MAX(step_ns, step_for(length_of(threads), THREAD_STEPS_MAX))
				   : step_for(length_of(threads), DEFAULT_STEPS);
}

/* The plan's streams are in order of host. */
static void list_hosts(struct threads *threads, const GArray *ranked)
{
	const GPtrArray *streams = threads->query->plan->streams;
	g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
	struct threads_host *host = NULL;

	for (unsigned i = 0; i < streams->len; i++) {
		const struct plan_stream *stream = streams->pdata[i];

		if (!host || host->name != stream->host) {
			unsigned index = threads->hosts->len;

			g_array_append_val(threads->hosts, (struct threads_host){ stream->host });
			host = &g_array_index(threads->hosts, struct threads_host, index);
			g_hash_table_insert(indexes, stream->host, GUINT_TO_POINTER(index));
		}
		host->records_waits |= stream->waits_event >= 0;
	}
	for (unsigned i = 0; i < ranked->len; i++) {
		const struct ranked_thread *rank = &g_array_index(ranked, struct ranked_thread, i);
		unsigned index = GPOINTER_TO_UINT(g_hash_table_lookup(indexes, rank->id.host));

		g_array_index(threads->hosts, struct threads_host, index).thread_count++;
		threads->idle_count += rank->idle;
	}
	threads->thread_count = ranked->len;
}

static void add_thread(struct threads *threads, const struct ranked_thread *rank)
{
	struct thread thread = {
		.rank = *rank,
		.comm = g_strdup(""),
		.comm_ns = INT64_MIN,
		.life = { g_array_new(false, false, sizeof(struct sighting)),
			  g_array_new(false, false, sizeof(struct life_event)) },
		.longest = g_ptr_array_new(),
	};

	thread_lane_init(&thread.lane);
	g_array_append_val(threads->threads, thread);
}

/* The scan shows what match and focus reject, but not what the bounds on periods do. */
static struct error *open_lanes(struct threads *threads)
{
	struct selection *selection = selection_copy(threads->query->selection);
	g_autoptr(GHashTable) hosts = g_hash_table_new(NULL, NULL);

	selection->from_ns = threads->from_ns;
	selection->to_ns = threads->to_ns;
	selection->min_period = 0;
	selection->max_period = UINT64_MAX;
	g_ptr_array_set_size(selection->hosts, 0);
	for (unsigned i = 0; i < threads->threads->len; i++) {
		const char *host = thread_at(threads, i)->rank.id.host;

		if (g_hash_table_add(hosts, (char *)host))
			g_ptr_array_add(selection->hosts, g_strdup(host));
	}
	return query_open(threads->query->plan->context, selection, &threads->lanes);
}

static uint64_t whole_length(const WholeWaits *waits, const struct lane_sample *wait)
{
	return whole_wait_at(waits, wait->wait)->details.elapsed_ns;
}

/* A long wait on a condition may be the stall, so it goes before trifles although it looks idle. */
static uint64_t weight_of(const WholeWaits *waits, const struct lane_sample *wait)
{
	return whole_length(waits, wait) / (wait->idle ? IDLE_DISCOUNT : 1);
}

static void pick_longest(const struct threads *threads, struct thread *thread, unsigned most)
{
	const GArray *waits = thread->lane.lists[LANE_WAITS];
	GPtrArray *longest = thread->longest;

	for (unsigned i = 0; i < waits->len; i++) {
		struct lane_sample *wait = lane_sample_at(waits, i);
		unsigned at = longest->len;

		wait->selected &= selection_takes_period(threads->query->selection,
							 whole_length(threads->waits, wait));
		if (!wait->selected)
			continue;
		while (at > 0 && weight_of(threads->waits, wait) >
					 weight_of(threads->waits, longest->pdata[at - 1]))
			at--;
		g_ptr_array_insert(longest, (int)at, wait);
		g_ptr_array_set_size(longest, (int)MIN(longest->len, most));
	}
}

static struct error *fill_lanes(struct threads *threads, unsigned longest)
{
	TRY(open_lanes(threads));
	TRY(threads_read_lanes(threads));
	if (threads->query->selection->to_ns != INT64_MAX)
		TRY(whole_waits_follow(threads->waits, threads->lanes));

	g_autofree uint64_t *weights = g_new0(uint64_t, stack_table_count(threads->stacks));
	struct lane_options options = { length_of(threads), threads->step_ns,
					(const uint32_t *)(void *)threads->functions->data, weights,
					threads->query->plan->budget };
	for (unsigned i = 0; i < threads->threads->len; i++) {
		struct thread *thread = thread_at(threads, i);

		TRY(thread_lane_lay_out(&thread->lane, &options));
		if (!thread->records_waits)
			thread->lane.totals[STATE_RUNNING] = thread->sampled_ns;
		pick_longest(threads, thread, longest);
	}
	return NULL;
}

struct error *threads_make(struct query *query, const struct threads_options *options,
			   struct threads **out)
{
	g_autoptr(Threads) threads = g_new(struct threads, 1);
	g_autoptr(GArray) ranked = NULL;

	*threads = (struct threads){
		.query = query,
		.hosts = g_array_new(false, false, sizeof(struct threads_host)),
		.threads = g_array_new(false, false, sizeof(struct thread)),
		.waits = whole_waits_new(query->plan->budget),
		.stacks = stack_table_new(query->plan->budget),
		.functions = g_array_new(false, false, sizeof(uint32_t)),
	};
	g_array_set_clear_func(threads->threads, thread_clear);
	g_array_append_val(threads->functions, (uint32_t){ NO_FUNCTION });
	TRY(threads_rank(query, &ranked));
	choose_time(threads, options->step_ns);
	list_hosts(threads, ranked);
	for (unsigned i = 0; i < MIN(ranked->len, options->limit); i++)
		add_thread(threads, &g_array_index(ranked, struct ranked_thread, i));

	struct error *err = ranked->len ? fill_lanes(threads, options->longest) : NULL;
	if (err && err->code == ERROR_LIMIT)
		return error_wrap(err, "listing %u threads, of which a lower limit lists fewer",
				  threads->threads->len);
	TRY(err);
	*out = g_steal_pointer(&threads);
	return NULL;
}
