#include "collector/query/noise.h"

#include <glib.h>
#include <math.h>

#define FALSE_ALARM_RATE 0.01

/* The period of the sample that a random unit of the period lies in, beside the profile's mean. */
static double grain(double period, double squares, const struct moments *whole)
{
	return period > 0 ? squares / period / (whole->period / whole->samples) : 0;
}

static double grain_inside(const struct share *share)
{
	return grain(share->part.period, share->part.squares, &share->whole);
}

static double grain_outside(const struct share *share)
{
	return grain(share->whole.period - share->part.period,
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

struct verdict noise_judge(const struct share *first, const struct share *second)
{
	if (first->whole.period <= 0 || second->whole.period <= 0)
		return (struct verdict){ 1, false };

	double samples_a = first->whole.samples;
	double samples_b = second->whole.samples;
	double pooled = (fraction(first) * samples_a + fraction(second) * samples_b) /
			(samples_a + samples_b);

	/*
	 * Unequal periods make a share as noisy as fewer equal ones would. A side may have missed
	 * the rare long periods that the other saw, so the coarser grain counts for both.
	 */
	double worth = 1 / MAX((1 - pooled) * MAX(grain_inside(first), grain_inside(second)) +
				       pooled * MAX(grain_outside(first), grain_outside(second)),
			       G_MINDOUBLE);
	double count_a = samples_a * MIN(worth, 1);
	double count_b = samples_b * MIN(worth, 1);
	double p_value =
		g_test(fraction(first) * count_a, count_a, fraction(second) * count_b, count_b);

	/* Bonferroni, weighted by size: thousands of small rows do not blunt the large ones' test.
	 */
	return (struct verdict){ p_value, p_value < FALSE_ALARM_RATE * pooled };
}
