/* Tests whether a share differs between two profiles by more than sampling error. */
#pragma once

#include <stdbool.h>

/* Of some samples: their count, the sum of their periods, and the sum of their periods' squares. */
struct moments {
	double samples, period, squares;
};

struct share {
	struct moments part, whole;
};

struct significance {
	double p_value; /* the chance of such a difference between equal shares */
	bool significant;
};

/*
 * If the parts of a profile do not overlap, then the chance that noise makes any of them
 * significant is at most 1%, however many there are.
 */
struct significance significance_test(const struct share *first, const struct share *second);
