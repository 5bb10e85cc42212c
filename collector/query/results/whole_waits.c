#include "collector/query/results/whole_waits.h"

enum {
	WAIT_MEMORY = 2 * (sizeof(struct wait_id) + sizeof(struct whole_wait) + sizeof(uint32_t))
};

struct whole_waits {
	Budget *budget;
	struct interner ids;
	GArray *waits; /* for each of ids */
};

/* The waits that go on, during whole_waits_follow(). */
struct follower {
	GMutex mutex;
	WholeWaits *waits;
	GHashTable *open; /* their ids, which lie in waits->ids */
};

WholeWaits *whole_waits_new(Budget *budget)
{
	WholeWaits *waits = g_new(WholeWaits, 1);

	*waits = (WholeWaits){ budget, interner_new(sizeof(struct wait_id)),
			       g_array_new(false, false, sizeof(struct whole_wait)) };
	return waits;
}

void whole_waits_free(WholeWaits *waits)
{
	if (!waits)
		return;
	interner_clear(&waits->ids);
	g_array_unref(waits->waits);
	g_free(waits);
}

uint32_t whole_waits_count(const WholeWaits *waits)
{
	return waits->waits->len;
}

const struct whole_wait *whole_wait_at(const WholeWaits *waits, uint32_t number)
{
	return &g_array_index(waits->waits, struct whole_wait, number);
}

struct scanned_sample scanned_sample_at(const struct filter_input *input, const struct block *block,
					const uint32_t *group_ids, uint32_t index)
{
	const struct block_sample *sample = &block_samples(block)[index];
	const struct block_counter *counter = block_counter_of(block, sample);
	bool counts = group_ids[index] != GROUP_OUTSIDE && input->waits &&
		      input->waits[index].place == WAIT_INSIDE;

	return (struct scanned_sample){
		.stream = input->stream,
		.block = block,
		.sample = sample,
		.task = interner_at(&block->tasks, struct task, sample->task),
		.wait = counts ? &input->waits[index] : NULL,
		.event = counter->event,
		.misc = counter->misc,
		.group = group_ids[index],
	};
}

/* Pieces come in any order, and each places the start by its own chunk's clock. */
static void add_piece(WholeWaits *waits, uint32_t number, const struct scanned_sample *piece)
{
	struct whole_wait *wait = &g_array_index(waits->waits, struct whole_wait, number);
	bool goes_on = piece->misc & MISC_WAIT_GOES_ON;
	uint64_t elapsed_ns = piece->wait->details.elapsed_ns;

	wait->began_ns = MIN(wait->began_ns, piece->wait->began_ns);
	if (elapsed_ns < wait->details.elapsed_ns ||
	    (elapsed_ns == wait->details.elapsed_ns && !wait->goes_on))
		return;
	wait->details = piece->wait->details;
	wait->goes_on = goes_on;
	wait->group = group_is_selected(piece->group) ? piece->group : wait->group;
}

struct error *whole_waits_add(WholeWaits *waits, const struct scanned_sample *piece,
			      uint32_t *number)
{
	struct wait_id id = wait_id_of(piece->stream, piece->block, piece->sample, piece->wait);

	*number = interner_add(&waits->ids, &id);
	if (*number == waits->waits->len) {
		struct whole_wait added = { INT64_MAX, .group = piece->group, .goes_on = true };

		g_array_append_val(waits->waits, added);
		TRY(budget_charge(waits->budget, WAIT_MEMORY));
	}
	add_piece(waits, *number, piece);
	return NULL;
}

static struct error *take_later_pieces(void *context, const struct run_set *set,
				       const struct filter_input *input, const struct block *block,
				       const uint32_t *group_ids)
{
	struct follower *follower = context;
	const struct wait_id *first = interner_at(&follower->waits->ids, struct wait_id, 0);

	for (uint32_t i = 0; i < block->samples->len; i++) {
		struct scanned_sample piece = scanned_sample_at(input, block, group_ids, i);
		if (!piece.wait || piece.wait->details.elapsed_ns == piece.wait->period ||
		    piece.misc & MISC_WAIT_SUMMED)
			continue;

		struct wait_id id = wait_id_of(piece.stream, block, piece.sample, piece.wait);
		const struct wait_id *open = g_hash_table_lookup(follower->open, &id);
		if (!open)
			continue;

		g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&follower->mutex);
		add_piece(follower->waits, (uint32_t)(open - first), &piece);
	}
	return NULL;
}

static struct error *read_later_pieces(struct follower *follower, const struct query *query)
{
	g_autoptr(Query) later = NULL;

	TRY(query_open(query->plan->context, selection_of_later_waits(query->selection), &later));
	later->shared_groups = query->groups;
	return query_sum(later, &(struct query_options){ .blocks = &(struct block_consumer){
								 take_later_pieces, follower } });
}

struct error *whole_waits_follow(WholeWaits *waits, const struct query *query)
{
	g_autoptr(GHashTable) open = g_hash_table_new(wait_id_hash, wait_ids_equal);
	struct follower follower = { .waits = waits, .open = open };

	for (uint32_t i = 0; i < whole_waits_count(waits); i++) {
		if (whole_wait_at(waits, i)->goes_on)
			g_hash_table_add(open, interner_at(&waits->ids, struct wait_id, i));
	}
	if (g_hash_table_size(open) == 0 || query->selection->to_ns == INT64_MAX)
		return NULL;
	g_mutex_init(&follower.mutex);

	struct error *err = read_later_pieces(&follower, query);
	g_mutex_clear(&follower.mutex);
	return err;
}
