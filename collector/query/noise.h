/* Whether a share differs between two profiles by more than sampling would make it. */
#pragma once

#include <stdbool.h>

/* Some samples: how many, the sum of their periods, and the sum of their periods' squares. */
struct moments {
	double samples, period, squares;
};

struct share {
	struct moments part, whole;
};

struct verdict {
	double p_value; /* the chance of such a difference between equal shares */
	bool significant;
};

/*
 * If the parts of a profile do not overlap, then the chance that noise makes any of them
 * significant is at most 1%, however many there are.
 */
struct verdict noise_judge(const struct share *first, const struct share *second);
