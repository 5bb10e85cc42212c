#include "collector/query/exec/wakers.h"

#include "collector/query/exec/query.h"

struct woken_wait {
	struct wait_id id;
	char waker[WAKER_NAME_SIZE];
};

enum {
	WAIT_MEMORY = 3 * sizeof(struct woken_wait)
};

struct wakers {
	GMutex mutex; /* while they are found */
	Budget *budget;
	GHashTable *waits; /* a set of struct woken_wait, by their ids */
};

void wakers_free(Wakers *wakers)
{
	if (!wakers)
		return;
	g_hash_table_unref(wakers->waits);
	g_mutex_clear(&wakers->mutex);
	g_free(wakers);
}

const char *wakers_lookup(const Wakers *wakers, const struct wait_id *id)
{
	const struct woken_wait *found = g_hash_table_lookup(wakers->waits, id);

	return found ? found->waker : NULL;
}

static struct error *take_block(void *context, const struct run_set *set,
				const struct filter_input *input, const struct block *block,
				const uint32_t *group_ids)
{
	Wakers *wakers = context;

	for (uint32_t i = 0; input->waits && i < block->samples->len; i++) {
		const struct wait *wait = &input->waits[i];
		const struct block_sample *sample = &block_samples(block)[i];

		if (wait->place != WAIT_INSIDE || !*wait->details.waker ||
		    wait->details.elapsed_ns == wait->period ||
		    block_counter_of(block, sample)->misc & MISC_WAIT_SUMMED)
			continue;

		g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&wakers->mutex);
		struct woken_wait woken = { wait_id_of(input->stream, block, sample, wait) };

		memcpy(woken.waker, wait->details.waker, WAKER_NAME_SIZE);
		g_hash_table_add(wakers->waits, g_memdup2(&woken, sizeof(woken)));
		TRY(budget_charge(wakers->budget, WAIT_MEMORY));
	}
	return NULL;
}

/* All waits of the selection's streams. */
static struct selection *select_waits(const struct selection *asked)
{
	struct selection *selection = selection_of_later_waits(asked);

	selection->from_ns = asked->from_ns;
	selection->hides_idle = false;
	g_clear_pointer(&selection->focus, pattern_free);
	for (unsigned i = selection->matchers->len; i-- > 0;) {
		const struct matcher *matcher = selection_matcher_at(selection, i);

		if (!matcher->of_scope && (matcher->key != SAMPLE_KEY_NONE || matcher->of_field))
			g_ptr_array_remove_index(selection->matchers, i);
	}
	return selection;
}

struct error *wakers_find(const struct query_plan *plan, const struct filter *filter, Wakers **out)
{
	g_autoptr(Query) query = NULL;

	if (*out || !(filter->fields & TASK_FIELD_WAKER) || plan_waits_event(plan) == NO_EVENT)
		return NULL;

	Wakers *wakers = *out = g_new0(Wakers, 1);
	g_mutex_init(&wakers->mutex);
	wakers->budget = plan->budget;
	wakers->waits = g_hash_table_new_full(wait_id_hash, wait_ids_equal, g_free, NULL);
	TRY(query_open(plan->context, select_waits(plan->selection), &query));
	return query_sum(query, &(struct query_options){
					.blocks = &(struct block_consumer){ take_block, wakers } });
}
