#include "collector/clock/map_fit.h"

#include "shared/clock_estimate.h"

/* An envelope may hold any numbers: sums of them are taken in a type that cannot overflow. */
typedef __int128 wide;

static int64_t saturate(wide ns)
{
	return (int64_t)CLAMP(ns, (wide)INT64_MIN, (wide)INT64_MAX);
}

/* How far the boot clock was ahead of the perf clock when the chunk was cut. */
static wide boot_lead(const struct envelope *envelope)
{
	const struct clock_anchor *anchor =
		envelope->anchor.boot_ns ? &envelope->anchor : &envelope->origin;
	return (wide)anchor->boot_ns - anchor->perf_ns;
}

struct time_map map_fit_by_origin(const struct envelope *envelope)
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

static uint64_t overlap(uint64_t earlier_end, uint64_t later_start)
{
	return earlier_end > later_start ? earlier_end - later_start : 0;
}

struct map_limits map_fit_limits(const struct envelope *envelope,
				 const struct neighbour_ranges *neighbours)
{
	struct time_point before = neighbours->before.end;
	struct time_point after = neighbours->after.start;
	struct map_limits limits = { INT64_MIN, INT64_MAX };
	if (neighbours->before.exists)
		limits.from = saturate((wide)before.fleet_ns -
				       overlap(before.perf_ns, envelope->start_ns));
	if (neighbours->after.exists)
		limits.to =
			saturate((wide)after.fleet_ns + overlap(envelope->end_ns, after.perf_ns));
	return limits;
}

/* One end of the chunk, with the fleet time that the exchanges estimate for it. */
struct endpoint {
	uint64_t perf_ns;
	wide fleet_ns;
	int64_t error_ns;
};

static struct endpoint endpoint_at(const struct envelope *envelope,
				   const struct clock_history *history, uint64_t perf_ns)
{
	wide boot_ns = CLAMP(perf_ns + boot_lead(envelope), 0, CLOCK_TIME_MAX);
	struct clock_estimate estimate = clock_estimate_at(history, (int64_t)boot_ns);
	return (struct endpoint){ perf_ns, boot_ns + estimate.offset_ns, estimate.error_ns };
}

static wide endpoint_error(struct endpoint endpoint, const struct time_map *map)
{
	wide moved = time_map_apply(map, endpoint.perf_ns) - endpoint.fleet_ns;
	return ABS(moved) + endpoint.error_ns;
}

/*
 * A chunk that a neighbour pushes aside keeps at least half of its length if the limits allow, so
 * that a stream works off a large correction over several chunks instead of collapsing one.
 */
static void fit_into(struct map_limits limits, wide start, wide end, struct time_map *map)
{
	wide shortest = (map->perf_end - map->perf_start) / 2;
	wide to = MAX(limits.to, limits.from);
	start = MAX(start, limits.from);
	end = MIN(MAX(end, start + shortest), to);
	start = MAX(MIN(start, end - shortest), limits.from);
	map->fleet_start = saturate(start);
	map->fleet_end = saturate(end);
}

struct time_map map_fit_by_exchanges(const struct envelope *envelope,
				     const struct clock_history *history, struct map_limits limits,
				     int64_t *error_ns)
{
	struct time_map map = { .perf_start = envelope->start_ns, .perf_end = envelope->end_ns };
	struct endpoint start = endpoint_at(envelope, history, map.perf_start);
	struct endpoint end = endpoint_at(envelope, history, map.perf_end);
	fit_into(limits, start.fleet_ns, end.fleet_ns, &map);

	/* Between the two ends the true line may bend by its wander. */
	wide bend = (wide)(WANDER_MAX * (double)(map.perf_end - map.perf_start) / 2);
	wide worst = MAX(endpoint_error(start, &map), endpoint_error(end, &map));
	*error_ns = saturate(worst + bend);
	return map;
}
