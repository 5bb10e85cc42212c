#include "collector/query/results/thread_lane.h"

#include <math.h>
#include <string.h>

#include "shared/lower_bound.h"

enum {
	/* Ticks of a busy thread come a little more than their period apart. */
	TICK_JITTER_SHARE = 8,
	SCRATCH_PER_SAMPLE = 96,
};

/* Where short waits start or stop taking their share of the time. */
struct edge {
	uint64_t time;
	double share;
	uint8_t state;
	bool starts;
};

/* Walks through a list in order of time. */
struct list_cursor {
	const GArray *list;
	unsigned next;
	uint64_t reach; /* the latest end of the samples before next */
};

struct sweep {
	struct thread_lane *lane;
	const struct lane_options *options;
	struct list_cursor ticks, alive, doubts, absences;
	unsigned next_wait, next_edge;
	GArray *edges;
	unsigned open_sums;
	double shares[SHARE_COUNT], owed[SHARE_COUNT];
	struct lane_span pending; /* short spans that are being merged; empty if its end is 0 */
};

void thread_lane_init(struct thread_lane *lane)
{
	*lane = (struct thread_lane){ .spans =
					      g_array_new(false, false, sizeof(struct lane_span)) };
	for (unsigned i = 0; i < LANE_LIST_COUNT; i++)
		lane->lists[i] = g_array_new(false, false, sizeof(struct lane_sample));
}

void thread_lane_clear(struct thread_lane *lane)
{
	for (unsigned i = 0; i < LANE_LIST_COUNT; i++)
		g_array_unref(lane->lists[i]);
	g_array_unref(lane->spans);
}

static uint8_t share_of(const struct lane_sample *wait)
{
	return wait->state + (wait->idle ? IDLE_SHARES : 0);
}

static int compare_times(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_starts(const void *first, const void *second)
{
	const struct lane_sample *a = first;
	const struct lane_sample *b = second;

	return compare_times(a->start, b->start) ?: compare_times(a->end, b->end);
}

static int compare_ends(const void *a, const void *b)
{
	return compare_times(((const struct lane_sample *)a)->end,
			     ((const struct lane_sample *)b)->end);
}

static int compare_edges(const void *a, const void *b)
{
	return compare_times(((const struct edge *)a)->time, ((const struct edge *)b)->time);
}

/* Waits overlap where a host is both recorded and imported. The earlier one is shown. */
static void join_waits(GArray *waits)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < waits->len; i++) {
		struct lane_sample wait = *lane_sample_at(waits, i);
		struct lane_sample *last = kept ? lane_sample_at(waits, kept - 1) : NULL;

		if (last && last->wait == wait.wait) {
			last->end = MAX(last->end, wait.end);
			last->selected |= wait.selected;
			continue;
		}
		wait.start = MAX(wait.start, last ? last->end : 0);
		if (wait.start < wait.end)
			*lane_sample_at(waits, kept++) = wait;
	}
	g_array_set_size(waits, kept);
}

static void join_ticks(GArray *ticks)
{
	g_array_sort(ticks, compare_ends);
	for (unsigned i = 1; i < ticks->len; i++) {
		struct lane_sample *tick = lane_sample_at(ticks, i);
		uint64_t since = tick->end - tick[-1].end;

		if (since - since / TICK_JITTER_SHARE <= tick->period)
			tick->start = tick[-1].end;
	}
}

static bool ends_by(const void *sample, const void *time)
{
	return ((const struct lane_sample *)sample)->end <= *(const uint64_t *)time;
}

/* waited has, for each wait and for the end, the time in all waits before. */
static uint64_t free_time_before(const GArray *waits, const uint64_t *waited, uint64_t time)
{
	unsigned at = lower_bound(waits, sizeof(struct lane_sample), &time, ends_by);

	return (at < waits->len ? MIN(time, lane_sample_at(waits, at)->start) : time) - waited[at];
}

static GArray *list_edges(const struct thread_lane *lane)
{
	const GArray *waits = lane->lists[LANE_WAITS];
	g_autofree uint64_t *waited = g_new0(uint64_t, waits->len + 1);
	GArray *edges = g_array_new(false, false, sizeof(struct edge));

	for (unsigned i = 0; i < waits->len; i++)
		waited[i + 1] =
			waited[i] + lane_sample_at(waits, i)->end - lane_sample_at(waits, i)->start;
	for (unsigned i = 0; i < lane->lists[LANE_SUMS]->len; i++) {
		const struct lane_sample *sum = lane_sample_at(lane->lists[LANE_SUMS], i);
		uint64_t room = free_time_before(waits, waited, sum->end) -
				free_time_before(waits, waited, sum->start);
		if (!room)
			continue;

		double share = MIN((double)sum->period / (double)room, 1);
		struct edge both[] = { { sum->start, share, share_of(sum), true },
				       { sum->end, -share, share_of(sum), false } };
		g_array_append_vals(edges, both, 2);
	}
	g_array_sort(edges, compare_edges);
	return edges;
}

/* Whether a sample of the list covers time. Lowers *until to when that may change. */
static bool covers(struct list_cursor *cursor, uint64_t time, uint64_t *until)
{
	const GArray *list = cursor->list;

	for (; cursor->next < list->len && lane_sample_at(list, cursor->next)->start <= time;
	     cursor->next++)
		cursor->reach = MAX(cursor->reach, lane_sample_at(list, cursor->next)->end);
	if (cursor->reach > time)
		*until = MIN(*until, cursor->reach);
	else if (cursor->next < list->len)
		*until = MIN(*until, lane_sample_at(list, cursor->next)->start);
	return cursor->reach > time;
}

static void pass_edges(struct sweep *sweep, uint64_t time, uint64_t *until)
{
	for (; sweep->next_edge < sweep->edges->len; sweep->next_edge++) {
		const struct edge *edge =
			&g_array_index(sweep->edges, struct edge, sweep->next_edge);

		if (edge->time > time) {
			*until = MIN(*until, edge->time);
			return;
		}
		sweep->shares[edge->state] += edge->share;
		sweep->open_sums += edge->starts ? 1 : -1;
		if (!sweep->open_sums)
			memset(sweep->shares, 0, sizeof(sweep->shares));
	}
}

/* Gives the short waits their shares, and returns the time that is left. */
static uint64_t share_out(struct sweep *sweep, struct lane_span *span)
{
	uint64_t left = span->end - span->start;
	double all = 0;

	for (unsigned state = 0; state < SHARE_COUNT; state++)
		all += sweep->shares[state];

	double length = (double)left / MAX(all, 1);
	for (unsigned state = 0; sweep->open_sums && state < SHARE_COUNT; state++) {
		double owed = sweep->owed[state] + sweep->shares[state] * length;
		double given = MAX(round(owed), 0);

		sweep->owed[state] = owed - given;
		span->shares[state] = given < (double)left ? (uint64_t)given : left;
		left -= span->shares[state];
	}
	return left;
}

/* The longest span from time on in which nothing changes. */
static struct lane_span next_span(struct sweep *sweep, uint64_t time)
{
	const GArray *waits = sweep->lane->lists[LANE_WAITS];
	const struct lane_sample *wait =
		sweep->next_wait < waits->len ? lane_sample_at(waits, sweep->next_wait) : NULL;
	struct lane_span span = { time, wait ? wait->start : sweep->options->length };

	if (wait && wait->start == time) {
		sweep->next_wait++;
		span.end = wait->end;
		span.wait = wait;
		span.shares[share_of(wait)] = span.end - time;
		return span;
	}
	pass_edges(sweep, time, &span.end);

	bool runs =
		covers(&sweep->alive, time, &span.end) && !covers(&sweep->doubts, time, &span.end);
	/* A span also ends at each tick, since the next may show another function. */
	if (!runs || !sweep->open_sums)
		runs |= covers(&sweep->ticks, time, &span.end);
	runs &= !covers(&sweep->absences, time, &span.end);

	uint64_t left = share_out(sweep, &span);
	span.shares[STATE_RUNNING] = runs ? left : 0;
	return span;
}

static void flush_pending(struct sweep *sweep)
{
	struct lane_span *span = &sweep->pending;

	if (!span->end)
		return;
	if (span->wait)
		span->state = span->wait->state;
	else if (span->shares[STATE_RUNNING] != span->end - span->start)
		span->state = STATE_MIXED;
	g_array_append_vals(sweep->lane->spans, span, 1);
	*span = (struct lane_span){ 0 };
}

static void extend_span(struct lane_span *span, const struct lane_span *next)
{
	span->end = next->end;
	span->wait = NULL;
	for (unsigned state = 0; state < SHARE_COUNT; state++)
		span->shares[state] += next->shares[state];
}

static void add_span(struct sweep *sweep, const struct lane_span *span)
{
	static const uint64_t unknown[SHARE_COUNT];
	struct lane_span *pending = &sweep->pending;
	uint64_t step = sweep->options->step;

	if (span->end - span->start >= step)
		flush_pending(sweep);
	if (memcmp(span->shares, unknown, sizeof(unknown)) != 0) {
		if (pending->end)
			extend_span(pending, span);
		else
			*pending = *span;
	}
	if (span->end - pending->start >= step)
		flush_pending(sweep);
}

static void sweep_lane(struct thread_lane *lane, const struct lane_options *options)
{
	g_autoptr(GArray) edges = list_edges(lane);
	struct sweep sweep = {
		.lane = lane,
		.options = options,
		.ticks.list = lane->lists[LANE_TICKS],
		.alive.list = lane->lists[LANE_ALIVE],
		.doubts.list = lane->lists[LANE_DOUBTS],
		.absences.list = lane->lists[LANE_ABSENCES],
		.edges = edges,
	};

	for (uint64_t time = 0; time < options->length;) {
		struct lane_span span = next_span(&sweep, time);

		lane->totals[STATE_RUNNING] += span.shares[STATE_RUNNING];
		add_span(&sweep, &span);
		time = span.end;
	}
	flush_pending(&sweep);
}

/* Finds the stack with the most time in each span, one span after the other. */
struct stack_picker {
	const struct thread_lane *lane;
	uint64_t *weights;
	GArray *weighed; /* the stacks that have a weight */
	GPtrArray *sums; /* that have started, and may not have ended */
	unsigned next[LANE_LIST_COUNT];
};

/* An idle wait says nothing of what the thread did, so it weighs next to nothing. */
static void weigh(struct stack_picker *picker, const struct lane_sample *sample, uint64_t time)
{
	uint32_t stack = sample->stack;

	if (!picker->weights[stack])
		g_array_append_val(picker->weighed, stack);
	picker->weights[stack] += sample->idle ? 1 : MAX(time, 1);
}

static const struct lane_sample *next_that_ends_by(struct stack_picker *picker, enum lane_list list,
						   uint64_t time)
{
	const GArray *samples = picker->lane->lists[list];
	unsigned at = picker->next[list];

	if (at == samples->len || lane_sample_at(samples, at)->end > time)
		return NULL;
	return lane_sample_at(samples, picker->next[list]++);
}

static void weigh_sums(struct stack_picker *picker, const struct lane_span *span)
{
	const GArray *all = picker->lane->lists[LANE_SUMS];
	unsigned *next = &picker->next[LANE_SUMS];

	while (*next < all->len && lane_sample_at(all, *next)->start < span->end)
		g_ptr_array_add(picker->sums, lane_sample_at(all, (*next)++));
	for (unsigned i = picker->sums->len; i-- > 0;) {
		const struct lane_sample *sum = picker->sums->pdata[i];
		if (sum->end <= span->start) {
			g_ptr_array_remove_index_fast(picker->sums, i);
			continue;
		}

		unsigned __int128 shared = MIN(sum->end, span->end) - MAX(sum->start, span->start);
		weigh(picker, sum,
		      (uint64_t)(shared * sum->period / MAX(sum->end - sum->start, 1)));
	}
}

static uint32_t pick_stack(struct stack_picker *picker, const struct lane_span *span)
{
	const struct lane_sample *sample;
	uint32_t best = 0;
	uint64_t most = 0;

	while ((sample = next_that_ends_by(picker, LANE_TICKS, span->end))) {
		if (sample->end > span->start)
			weigh(picker, sample, sample->period);
	}
	while ((sample = next_that_ends_by(picker, LANE_WAITS, span->end)))
		weigh(picker, sample, sample->end - sample->start);
	if (span->state == STATE_MIXED)
		weigh_sums(picker, span);
	for (unsigned i = 0; i < picker->weighed->len; i++) {
		uint32_t stack = g_array_index(picker->weighed, uint32_t, i);

		if (picker->weights[stack] > most) {
			best = stack;
			most = picker->weights[stack];
		}
		picker->weights[stack] = 0;
	}
	g_array_set_size(picker->weighed, 0);
	return span->wait ? span->wait->stack : best;
}

static struct error *pick_stacks(struct thread_lane *lane, const struct lane_options *options)
{
	g_autoptr(GArray) weighed = g_array_new(false, false, sizeof(uint32_t));
	g_autoptr(GPtrArray) sums = g_ptr_array_new();
	struct stack_picker picker = { lane, options->weights, weighed, sums };

	for (unsigned i = 0; i < lane->spans->len; i++) {
		TRY(budget_check(options->budget));
		lane_span_at(lane, i)->stack = pick_stack(&picker, lane_span_at(lane, i));
	}
	return NULL;
}

static bool runs_on(const struct lane_span *span, const struct lane_span *next,
		    const uint32_t *functions)
{
	return span->state == STATE_RUNNING && next->state == STATE_RUNNING &&
	       span->end == next->start &&
	       (!span->stack || !next->stack || functions[span->stack] == functions[next->stack]);
}

static void join_running(struct thread_lane *lane, const uint32_t *functions)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < lane->spans->len; i++) {
		const struct lane_span *span = lane_span_at(lane, i);
		struct lane_span *last = kept ? lane_span_at(lane, kept - 1) : NULL;

		if (last && runs_on(last, span, functions)) {
			extend_span(last, span);
			last->stack = last->stack ?: span->stack;
		} else {
			*lane_span_at(lane, kept++) = *span;
		}
	}
	g_array_set_size(lane->spans, kept);
}

static void sum_waits(struct thread_lane *lane, const GArray *waits)
{
	for (unsigned i = 0; i < waits->len; i++)
		lane->totals[lane_sample_at(waits, i)->state] += lane_sample_at(waits, i)->period;
}

static struct error *make_spans(struct thread_lane *lane, const struct lane_options *options)
{
	for (unsigned i = 0; i < LANE_LIST_COUNT; i++)
		g_array_sort(lane->lists[i], compare_starts);
	sum_waits(lane, lane->lists[LANE_WAITS]);
	sum_waits(lane, lane->lists[LANE_SUMS]);
	join_waits(lane->lists[LANE_WAITS]);
	join_ticks(lane->lists[LANE_TICKS]);
	sweep_lane(lane, options);
	TRY(budget_charge(options->budget,
			  (int64_t)(2 * sizeof(struct lane_span) * lane->spans->len)));
	TRY(pick_stacks(lane, options));
	join_running(lane, options->functions);
	return pick_stacks(lane, options);
}

struct error *thread_lane_lay_out(struct thread_lane *lane, const struct lane_options *options)
{
	int64_t scratch = 0;

	for (unsigned i = 0; i < LANE_LIST_COUNT; i++)
		scratch += (int64_t)lane->lists[i]->len * SCRATCH_PER_SAMPLE;

	struct error *err = budget_charge(options->budget, scratch) ?: make_spans(lane, options);
	budget_release(options->budget, scratch);
	return err;
}
