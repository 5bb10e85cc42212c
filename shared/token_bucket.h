/* A token bucket limits a rate. Its tokens may be spent at once, and grow back steadily. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "shared/units.h"

struct token_bucket {
	int64_t left, most, per_second;
	uint64_t time;
};

static inline struct token_bucket token_bucket_full(int64_t most, int64_t per_second)
{
	return (struct token_bucket){ most, most, per_second };
}

static inline void token_bucket_refill(struct token_bucket *bucket, uint64_t now)
{
	uint64_t ms = now > bucket->time ? (now - bucket->time) / NS_PER_MS : 0;
	bucket->time += ms * NS_PER_MS;
	int64_t gained = (int64_t)MIN(ms, INT32_MAX) * bucket->per_second / 1000;
	bucket->left += MIN(gained, bucket->most - bucket->left);
}
