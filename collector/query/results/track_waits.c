#include "collector/query/results/track_waits.h"

#include "collector/query/exec/wait_stacks.h"

#define NO_PIECES UINT32_MAX

struct lister {
	GMutex mutex;
	Budget *budget;
	size_t charged;
	StackTable *stacks;
	WholeWaits *pieced;
	GArray *waits;
	uint64_t shortest_ns;
};

static struct track_wait *wait_at(const GArray *waits, unsigned index)
{
	return &g_array_index(waits, struct track_wait, index);
}

static bool is_long_enough(const struct lister *lister, const struct track_wait *wait)
{
	return (wait->summed ? wait->period : wait->details.elapsed_ns) >= lister->shortest_ns;
}

/* The bound ends as the least power of two that does, in whatever order the waits come. */
static void drop_shortest(struct lister *lister)
{
	while (lister->waits->len > TRACK_WAITS_MAX) {
		bool is_last = lister->shortest_ns > INT64_MAX;
		unsigned kept = 0;

		lister->shortest_ns = is_last ? UINT64_MAX : MAX(2 * lister->shortest_ns, 1);
		for (unsigned i = 0; !is_last && i < lister->waits->len; i++) {
			if (is_long_enough(lister, wait_at(lister->waits, i)))
				*wait_at(lister->waits, kept++) = *wait_at(lister->waits, i);
		}
		g_array_set_size(lister->waits, kept);
	}
}

static struct error *add_wait(struct lister *lister, const struct run_set *set,
			      const struct scanned_sample *scanned)
{
	const struct wait *cut = scanned->wait;
	struct track_wait wait = { cut->part.start_ns,
				   cut->part.end_ns,
				   cut->part.period,
				   cut->details,
				   scanned->group,
				   .whole = NO_PIECES,
				   .summed = scanned->misc & MISC_WAIT_SUMMED };
	struct wait_meaning meaning;

	if (!wait.summed &&
	    (scanned->misc & MISC_WAIT_GOES_ON || cut->details.elapsed_ns > cut->period))
		TRY(whole_waits_add(lister->pieced, scanned, &wait.whole));
	if (!is_long_enough(lister, &wait))
		return NULL;
	TRY(wait_stack_classify(set->names, scanned->sample->stack, misc_wait_state(scanned->misc),
				&meaning));
	TRY(stack_table_add(lister->stacks, meaning.shown_stack, &wait.stack));
	if (wait.stack)
		TRY(wait_stack_function(set->names, scanned->sample->stack, &wait.function));
	wait.reason = meaning.reason;
	wait.idle = meaning.idle;
	g_array_append_val(lister->waits, wait);
	drop_shortest(lister);
	return NULL;
}

static struct error *take_block(void *context, const struct run_set *set,
				const struct filter_input *input, const struct block *block,
				const uint32_t *group_ids)
{
	struct lister *lister = context;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lister->mutex);

	stack_table_enter(lister->stacks, set);
	for (uint32_t i = 0; i < block->samples->len; i++) {
		struct scanned_sample scanned = scanned_sample_at(input, block, group_ids, i);

		if (scanned.wait && group_is_selected(scanned.group))
			TRY(add_wait(lister, set, &scanned));
	}
	return budget_track(
		lister->budget, &lister->charged,
		MAX(lister->charged, 2 * sizeof(struct track_wait) * lister->waits->len));
}

/* The earliest piece of each wait takes in the others. */
static void join_pieces(GArray *waits, const WholeWaits *pieced)
{
	g_autofree unsigned *joined =
		g_new0(unsigned, whole_waits_count(pieced) + 1); /* index + 1 */
	unsigned kept = 0;

	for (unsigned i = 0; i < waits->len; i++) {
		struct track_wait piece = *wait_at(waits, i);

		if (piece.whole == NO_PIECES) {
			*wait_at(waits, kept++) = piece;
			continue;
		}
		piece.details = whole_wait_at(pieced, piece.whole)->details;
		piece.goes_on = whole_wait_at(pieced, piece.whole)->goes_on;
		if (!joined[piece.whole]) {
			*wait_at(waits, kept) = piece;
			joined[piece.whole] = ++kept;
			continue;
		}

		struct track_wait *wait = wait_at(waits, joined[piece.whole] - 1);
		struct track_wait both = wait->start_ns < piece.start_ns ? *wait : piece;
		both.end_ns = MAX(wait->end_ns, piece.end_ns);
		both.period = wait->period + piece.period;
		*wait = both;
	}
	g_array_set_size(waits, kept);
}

struct error *track_waits_list(const struct query *query, StackTable *stacks, GArray *waits,
			       uint64_t *shortest_ns)
{
	struct query of_waits = *query; /* it borrows all, so groups and locations keep their ids */
	g_autoptr(WholeWaits) pieced = whole_waits_new(query->plan->budget);
	struct lister lister = {
		.budget = query->plan->budget, .stacks = stacks, .pieced = pieced, .waits = waits
	};

	*shortest_ns = 0;
	of_waits.event = plan_waits_event(query->plan);
	if (of_waits.event == NO_EVENT || query->event == NO_EVENT)
		return NULL;
	g_mutex_init(&lister.mutex);

	struct error *err = query_scan_again(
		&of_waits, &(struct query_options){
				   .blocks = &(struct block_consumer){ take_block, &lister } });
	g_mutex_clear(&lister.mutex);
	TRY(err);
	TRY(whole_waits_follow(pieced, query));
	join_pieces(waits, pieced);
	*shortest_ns = lister.shortest_ns;
	return NULL;
}
