/* An amount that may be spent at once, and then grows back at a steady rate. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "shared/units.h"

struct allowance {
	int64_t left, most, per_second;
	uint64_t time;
};

static inline struct allowance allowance_of(int64_t most, int64_t per_second)
{
	return (struct allowance){ most, most, per_second };
}

static inline void allowance_refill(struct allowance *allowance, uint64_t now)
{
	uint64_t ms = now > allowance->time ? (now - allowance->time) / NS_PER_MS : 0;
	allowance->time += ms * NS_PER_MS;
	int64_t gained = (int64_t)MIN(ms, INT32_MAX) * allowance->per_second / 1000;
	allowance->left += MIN(gained, allowance->most - allowance->left);
}
