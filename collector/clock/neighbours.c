#include "collector/clock/neighbours.h"

static struct error *read_edge(void *context, const struct sql_value *row)
{
	*(struct edge *)context = (struct edge){ true, row[0].integer, row[1].integer,
						 (uint64_t)row[2].integer, row[3].integer };
	return NULL;
}

struct error *neighbours_ask(Transaction *transaction, int64_t stream, int64_t sequence,
			     struct neighbours *neighbours)
{
	*neighbours = (struct neighbours){ 0 };
	TRY(transaction_queue(transaction,
			      "SELECT first_sequence, last_sequence, end_perf_ns, end_ns"
			      " FROM placed_stretches WHERE stream = $1 AND first_sequence <= $2"
			      " ORDER BY first_sequence DESC LIMIT 1",
			      SQL_ARGS(SQL_INT(stream), SQL_INT(sequence)), read_edge,
			      &neighbours->before));
	return transaction_queue(transaction,
				 "SELECT first_sequence, last_sequence, start_perf_ns, start_ns"
				 " FROM placed_stretches WHERE stream = $1 AND first_sequence > $2"
				 " ORDER BY first_sequence LIMIT 1",
				 SQL_ARGS(SQL_INT(stream), SQL_INT(sequence)), read_edge,
				 &neighbours->after);
}

static uint64_t overlap(uint64_t earlier_end, uint64_t later_start)
{
	return earlier_end > later_start ? earlier_end - later_start : 0;
}

struct placement_room neighbours_room(const struct neighbours *neighbours,
				      const struct envelope *envelope)
{
	const struct edge *before = &neighbours->before;
	const struct edge *after = &neighbours->after;
	struct placement_room room;
	if (!before->exists ||
	    __builtin_sub_overflow(before->fleet_ns, overlap(before->perf_ns, envelope->start_ns),
				   &room.from))
		room.from = INT64_MIN;
	if (!after->exists ||
	    __builtin_add_overflow(after->fleet_ns, overlap(envelope->end_ns, after->perf_ns),
				   &room.to))
		room.to = INT64_MAX;
	return room;
}

static struct error *save_stretch(Transaction *transaction, int64_t stream, int64_t first,
				  int64_t last, const struct time_map *map)
{
	/* A stretch that grows at its end keeps its start. */
	return transaction_run(
		transaction,
		"INSERT INTO placed_stretches"
		" (stream, first_sequence, last_sequence, start_perf_ns, start_ns, end_perf_ns, end_ns)"
		" VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (stream, first_sequence) DO UPDATE"
		" SET last_sequence = $3, end_perf_ns = $6, end_ns = $7",
		SQL_ARGS(SQL_INT(stream), SQL_INT(first), SQL_INT(last), SQL_INT(map->perf_start),
			 SQL_INT(map->fleet_start), SQL_INT(map->perf_end),
			 SQL_INT(map->fleet_end)),
		NULL, NULL);
}

struct error *neighbours_join(Transaction *transaction, int64_t stream, int64_t sequence,
			      const struct neighbours *neighbours, const struct time_map *map)
{
	const struct edge *before = &neighbours->before;
	const struct edge *after = &neighbours->after;
	if (before->exists && before->last_sequence >= sequence)
		return NULL;
	bool follows = before->exists && before->last_sequence == sequence - 1;
	struct edge end = { true, sequence, sequence, map->perf_end, map->fleet_end };
	if (after->exists && after->first_sequence == sequence + 1)
		TRY(transaction_run(
			transaction,
			"DELETE FROM placed_stretches WHERE stream = $1 AND first_sequence = $2"
			" RETURNING first_sequence, last_sequence, end_perf_ns, end_ns",
			SQL_ARGS(SQL_INT(stream), SQL_INT(sequence + 1)), read_edge, &end));
	struct time_map stretch = { map->perf_start, end.perf_ns, map->fleet_start, end.fleet_ns };
	return save_stretch(transaction, stream, follows ? before->first_sequence : sequence,
			    end.last_sequence, &stretch);
}
