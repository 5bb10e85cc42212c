/* Converts a chunk's perf clock to fleet time, along a straight line between the chunk's ends. */
#pragma once

#include <stdint.h>

struct time_map {
	uint64_t perf_start, perf_end;
	int64_t fleet_start, fleet_end;
};

/* Never decreases as perf_ns grows, and stays between the ends. */
static inline int64_t time_map_apply(const struct time_map *map, uint64_t perf_ns)
{
	if (perf_ns <= map->perf_start)
		return map->fleet_start;
	if (perf_ns >= map->perf_end)
		return map->fleet_end;
	uint64_t elapsed = perf_ns - map->perf_start;
	uint64_t perf_span = map->perf_end - map->perf_start;
	uint64_t fleet_span = (uint64_t)map->fleet_end - (uint64_t)map->fleet_start;
	if (fleet_span != perf_span)
		elapsed = (uint64_t)((unsigned __int128)elapsed * fleet_span / perf_span);
	return (int64_t)((uint64_t)map->fleet_start + elapsed);
}

/* A time on the perf clock that is no later than this fleet time, unless all of the chunk is. */
static inline uint64_t time_map_invert(const struct time_map *map, int64_t fleet_ns)
{
	if (fleet_ns <= map->fleet_start)
		return map->perf_start;
	if (fleet_ns >= map->fleet_end)
		return map->perf_end;
	uint64_t elapsed = (uint64_t)fleet_ns - (uint64_t)map->fleet_start;
	uint64_t fleet_span = (uint64_t)map->fleet_end - (uint64_t)map->fleet_start;
	return map->perf_start + (uint64_t)((unsigned __int128)elapsed *
					    (map->perf_end - map->perf_start) / fleet_span);
}
