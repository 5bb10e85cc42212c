/*
 * Divides hosts into shards by a hash of their names. A segment holds one shard, so the finer the
 * shards, the more time fits into a segment, and the more chunks of a stream share a run.
 *
 * Shards form a tree. The root, 0, has all hosts, and the children of shard n are 8n + 1 to 8n + 8.
 * These numbers are stored.
 */
#pragma once

#include "collector/catalog/objects.h"

enum {
	ROOT_SHARD = 0,
	SHARD_BITS = 3,
	SHARD_CHILDREN = 1 << SHARD_BITS,
};

unsigned shard_depth(uint32_t shard);

/* The child of shard that has the host. */
uint32_t shard_child(uint32_t shard, uint64_t host_hash);

/* What one segment would hold. */
struct shard_census {
	uint64_t hosts; /* of all sources */
	uint64_t streams;
	uint64_t cut_streams; /* that have more chunks elsewhere */
	uint64_t samples, chunks;
	double recorded_ns; /* summed over all runs */
};

/* Counts the first source_count sources. In runs, each stream's lie together and in order. */
struct shard_census shard_census_take(const GArray *sources, unsigned source_count,
				      const GArray *runs);

/* Whether runs would be short even if the segment grew so many times, and would gain by a split. */
bool shard_is_too_wide(uint32_t shard, const struct shard_census *census, double growth);
