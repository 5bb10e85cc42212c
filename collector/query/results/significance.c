#include "collector/query/results/significance.h"

#include <glib.h>
#include <math.h>

#define FALSE_ALARM_RATE 0.01

/* The period-weighted mean of the periods, relative to the profile's mean period. */
static double relative_period(double period, double squares, const struct moments *whole)
{
	return period > 0 ? squares / period / (whole->period / whole->samples) : 0;
}

static double relative_period_inside(const struct share *share)
{
	return relative_period(share->part.period, share->part.squares, &share->whole);
}

static double relative_period_outside(const struct share *share)
{
	return relative_period(share->whole.period - share->part.period,
			       share->whole.squares - share->part.squares, &share->whole);
}

static double fraction(const struct share *share)
{
	return share->part.period / share->whole.period;
}

static double deviance(double observed, double expected)
{
	return observed > 0 ? 2 * observed * log(observed / expected) : 0;
}

/* The G-test of a 2x2 table, with Yates's correction: most rows have a handful of samples. */
static double g_test(double hits_a, double count_a, double hits_b, double count_b)
{
	double pooled = (hits_a + hits_b) / (count_a + count_b);
	double excess = hits_a - pooled * count_a;

	if (fabs(excess) <= 0.5)
		return 1;
	hits_a -= copysign(0.5, excess);
	hits_b += copysign(0.5, excess);

	double g = deviance(hits_a, pooled * count_a) + deviance(hits_b, pooled * count_b) +
		   deviance(count_a - hits_a, (1 - pooled) * count_a) +
		   deviance(count_b - hits_b, (1 - pooled) * count_b);
	return erfc(sqrt(MAX(g, 0) / 2));
}

struct significance significance_test(const struct share *first, const struct share *second)
{
	if (first->whole.period <= 0 || second->whole.period <= 0)
		return (struct significance){ 1, false };

	double samples_a = first->whole.samples;
	double samples_b = second->whole.samples;
	double pooled = (fraction(first) * samples_a + fraction(second) * samples_b) /
			(samples_a + samples_b);

	/*
	 * Unequal periods make a share as noisy as fewer equal ones would. A side may have missed
	 * the rare long periods that the other saw, so the larger relative period counts for both.
	 */
	double efficiency = 1 / MAX((1 - pooled) * MAX(relative_period_inside(first),
						       relative_period_inside(second)) +
					    pooled * MAX(relative_period_outside(first),
							 relative_period_outside(second)),
				    G_MINDOUBLE);
	double count_a = samples_a * MIN(efficiency, 1);
	double count_b = samples_b * MIN(efficiency, 1);
	double p_value =
		g_test(fraction(first) * count_a, count_a, fraction(second) * count_b, count_b);

	/* Bonferroni, weighted by size, so that many small rows do not mask a large one. */
	return (struct significance){ p_value, p_value < FALSE_ALARM_RATE * pooled };
}
