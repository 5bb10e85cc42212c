#include "collector/clock/placement.h"

#include "collector/clock/estimate.h"

/* An envelope may hold any numbers: sums of them are taken in a type that cannot overflow. */
typedef __int128 wide;

static int64_t saturate(wide ns)
{
	return (int64_t)CLAMP(ns, (wide)INT64_MIN, (wide)INT64_MAX);
}

/* What the boot clock was ahead of the perf clock when the chunk was cut. */
static wide boot_lead(const struct envelope *envelope)
{
	const struct clock_anchor *anchor =
		envelope->anchor.boot_ns ? &envelope->anchor : &envelope->origin;
	return (wide)anchor->boot_ns - anchor->perf_ns;
}

struct time_map placement_by_origin(const struct envelope *envelope)
{
	const struct clock_anchor *origin = &envelope->origin;
	wide shift = envelope->imported
			     ? (wide)origin->wall_ns - origin->perf_ns
			     : (wide)origin->wall_ns - origin->boot_ns + boot_lead(envelope);
	return (struct time_map){
		.perf_start = envelope->start_ns,
		.perf_end = envelope->end_ns,
		.fleet_start = saturate(envelope->start_ns + shift),
		.fleet_end = saturate(envelope->end_ns + shift),
	};
}

/* A moment of the chunk, and where the exchanges put it. */
struct landmark {
	uint64_t perf_ns;
	wide fleet_ns;
	int64_t error_ns;
};

static struct landmark landmark_at(const struct envelope *envelope,
				   const struct clock_history *history, uint64_t perf_ns)
{
	wide boot_ns = CLAMP(perf_ns + boot_lead(envelope), 0, CLOCK_TIME_MAX);
	struct clock_estimate estimate = clock_estimate_at(history, (int64_t)boot_ns);
	return (struct landmark){ perf_ns, boot_ns + estimate.offset_ns, estimate.error_ns };
}

static wide landmark_error(struct landmark landmark, const struct time_map *map)
{
	wide moved = time_map_apply(map, landmark.perf_ns) - landmark.fleet_ns;
	return ABS(moved) + landmark.error_ns;
}

/*
 * A chunk that a neighbour pushes aside keeps at least half of its length if there is room, so
 * that a stream works off a large correction over several chunks instead of collapsing one.
 */
static void fit_into(struct placement_room room, wide start, wide end, struct time_map *map)
{
	wide shortest = (map->perf_end - map->perf_start) / 2;
	wide to = MAX(room.to, room.from);
	start = MAX(start, room.from);
	end = MIN(MAX(end, start + shortest), to);
	start = MAX(MIN(start, end - shortest), room.from);
	map->fleet_start = saturate(start);
	map->fleet_end = saturate(end);
}

struct time_map placement_by_exchanges(const struct envelope *envelope,
				       const struct clock_history *history,
				       struct placement_room room, int64_t *error_ns)
{
	struct time_map map = { .perf_start = envelope->start_ns, .perf_end = envelope->end_ns };
	struct landmark start = landmark_at(envelope, history, map.perf_start);
	struct landmark end = landmark_at(envelope, history, map.perf_end);
	fit_into(room, start.fleet_ns, end.fleet_ns, &map);

	/* Between the two ends the true line may bend by its wander. */
	wide bend = (wide)(WANDER_MAX * (double)(map.perf_end - map.perf_start) / 2);
	wide worst = MAX(landmark_error(start, &map), landmark_error(end, &map));
	*error_ns = saturate(worst + bend);
	return map;
}
