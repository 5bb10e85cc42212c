/*
 * A request cannot arrive before it is sent, nor can its reply: each exchange puts a ceiling and a
 * floor on the offset, whichever way the delay lies. The offset over time is a nearly straight
 * line below all ceilings and above all floors, and the error is as wide as such lines can differ.
 */
#include "shared/clock_estimate.h"

/* Both relative to the moment and to the offset in question, so that a double holds them well. */
struct bound {
	double time, offset;
};

/* The feasible region: all lines that satisfy the exchanges taken so far. */
struct region {
	int64_t moment, base_offset;
	unsigned count;
	struct bound ceilings[CLOCK_HISTORY_MAX], floors[CLOCK_HISTORY_MAX];
	double least_drift, most_drift;
};

/* side is 1 for a ceiling and -1 for a floor. A bound counts for less the further away it is. */
static struct bound bound_make(const struct region *region, int64_t boot_ns, int64_t fleet_ns,
			       int side)
{
	double time = (double)(boot_ns - region->moment);
	double offset = (double)(fleet_ns - boot_ns - region->base_offset);
	return (struct bound){ time, offset + side * WANDER_MAX * ABS(time) };
}

/* Narrows the drifts to those of lines that pass below ceiling and above floor. */
static void narrow_drift(struct bound ceiling, struct bound floor, double *least, double *most)
{
	double run = ceiling.time - floor.time;
	double rise = ceiling.offset - floor.offset;
	if (run > 0 && rise < *most * run)
		*most = rise / run;
	else if (run < 0 && rise < *least * run)
		*least = rise / run;
	else if (run == 0 && rise < 0)
		*least = 2 * DRIFT_MAX;
}

/* Fails, with no change, if no line fits this exchange as well. The first one always fits. */
static bool region_add(struct region *region, const struct clock_exchange *exchange)
{
	unsigned added = region->count;
	region->ceilings[added] = bound_make(region, exchange->sent, exchange->arrived, 1);
	region->floors[added] = bound_make(region, exchange->answered, exchange->departed, -1);
	double least = region->least_drift;
	double most = region->most_drift;
	for (unsigned i = 0; i < added; i++) {
		narrow_drift(region->ceilings[added], region->floors[i], &least, &most);
		narrow_drift(region->ceilings[i], region->floors[added], &least, &most);
	}
	if (least > most)
		return false;
	region->least_drift = least;
	region->most_drift = most;
	region->count++;
	return true;
}

/*
 * Takes the exchanges from the nearest outwards. One that does not fit lies beyond a step or a
 * change of rate, so nothing further on its side says anything about this moment.
 */
static void region_fill(struct region *region, const struct clock_history *history)
{
	const struct clock_exchange *all = history->exchanges;
	unsigned after = 0;
	while (after < history->count && all[after].sent < region->moment)
		after++;
	unsigned before = after;
	while (before > 0 || after < history->count) {
		bool earlier = after == history->count ||
			       (before > 0 && region->moment - all[before - 1].sent <
						      all[after].sent - region->moment);
		const struct clock_exchange *next = earlier ? &all[--before] : &all[after++];
		if (region->count == 0)
			region->base_offset = next->arrived - next->sent;
		if (region_add(region, next))
			continue;
		if (earlier)
			before = 0;
		else
			after = history->count;
	}
}

/* The drift nearest to zero that the exchanges allow, so that noise is not taken for drift. */
static double likely_drift(const struct region *region)
{
	double least = region->least_drift + WANDER_MAX;
	double most = region->most_drift - WANDER_MAX;
	return least <= most ? CLAMP(0.0, least, most) : (least + most) / 2;
}

/* The offsets that lines with a drift from least to most can have at the moment. */
static void offset_range(const struct region *region, double least, double most, double *low,
			 double *high)
{
	*low = -G_MAXDOUBLE;
	*high = G_MAXDOUBLE;
	for (unsigned i = 0; i < region->count; i++) {
		struct bound ceiling = region->ceilings[i];
		struct bound floor = region->floors[i];
		*high = MIN(*high, ceiling.offset - MIN(least * ceiling.time, most * ceiling.time));
		*low = MAX(*low, floor.offset - MAX(least * floor.time, most * floor.time));
	}
}

static int64_t whole_nanoseconds(double ns)
{
	return (int64_t)CLAMP(ns, -0x1p61, 0x1p61);
}

struct clock_estimate clock_estimate_at(const struct clock_history *history, int64_t boot_ns)
{
	struct region region = {
		.moment = boot_ns,
		.least_drift = -DRIFT_MAX,
		.most_drift = DRIFT_MAX,
	};
	region_fill(&region, history);

	double drift = likely_drift(&region);
	double low, high;
	offset_range(&region, drift, drift, &low, &high);
	double offset = (low + high) / 2;
	offset_range(&region, region.least_drift, region.most_drift, &low, &high);
	return (struct clock_estimate){
		.offset_ns = region.base_offset + whole_nanoseconds(offset),
		.error_ns = whole_nanoseconds(MAX(high - offset, offset - low)) + 2, /* rounding */
		.drift = drift,
	};
}
