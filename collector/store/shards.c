#include "collector/store/shards.h"

#include "collector/segment/segment_writer.h"
#include "shared/units.h"

enum {
	DEPTH_MAX = 6,
	/* A smaller fleet has few rows anyway, and its queries are quicker with fewer segments. */
	SHARDED_FLEET_HOSTS_MIN = 64,
};

unsigned shard_depth(uint32_t shard)
{
	unsigned depth = 0;

	for (; shard != ROOT_SHARD; shard = (shard - 1) / SHARD_CHILDREN)
		depth++;
	return depth;
}

uint32_t shard_child(uint32_t shard, uint64_t host_hash)
{
	return shard * SHARD_CHILDREN + 1 +
	       (uint32_t)(host_hash >> shard_depth(shard) * SHARD_BITS) % SHARD_CHILDREN;
}

struct shard_census shard_census_take(const GArray *sources, unsigned source_count,
				      const GArray *runs)
{
	g_auto(Interner) hosts = interner_new(sizeof(uint64_t));
	struct shard_census census = { 0 };
	const struct stored_run *previous = NULL;
	uint64_t chunks_of_stream = 0;

	for (unsigned i = 0; i < source_count; i++)
		census.samples += stored_object_at(sources, i)->samples;
	for (unsigned i = 0; i < runs->len; i++) {
		const struct stored_run *run = &g_array_index(runs, struct stored_run, i);
		uint64_t chunks = run->last_sequence - run->first_sequence + 1;

		interner_add(&hosts, &run->host_hash);
		if (run->source >= source_count)
			continue;
		if (!previous || previous->stream != run->stream) {
			census.streams++;
			census.cut_streams++;
			chunks_of_stream = 0;
		}
		chunks_of_stream += chunks;
		census.cut_streams -= chunks_of_stream == run->highest_sequence + 1;
		census.chunks += chunks;
		census.recorded_ns += (double)run->end_ns - (double)run->start_ns;
		previous = run;
	}
	census.hosts = interner_count(&hosts);
	return census;
}

bool shard_is_too_wide(uint32_t shard, const struct shard_census *census, double growth)
{
	uint64_t hosts_min = shard == ROOT_SHARD ? SHARDED_FLEET_HOSTS_MIN : SHARD_CHILDREN;
	double streams = (double)census->streams;

	/* Streams that are short by nature, such as imports, have their one run already. */
	if (shard_depth(shard) == DEPTH_MAX || census->hosts < hosts_min ||
	    census->cut_streams < census->streams / 2)
		return false;
	return (double)census->samples * growth < RUN_SAMPLES_MAX * streams &&
	       (double)census->chunks * growth < RUN_CHUNKS_MAX * streams &&
	       census->recorded_ns * growth < (double)NS_PER_DAY * streams;
}
