/* The tree of shards, and the rule that splits them, at sizes that no system test reaches. */
#include <xxhash.h>

#include "collector/segment/segment_writer.h"
#include "collector/store/compaction.h"
#include "collector/store/shards.h"
#include "shared/units.h"
#include "tests/unit/unit.h"

enum {
	CHUNK_SAMPLES = 4000,
	CHUNK_SECONDS = 10,
	CHUNK_BYTES = 25000,
};

static uint64_t hash_of_host(unsigned number)
{
	g_autofree char *name = g_strdup_printf("web-%u", number);

	return XXH3_64bits(name, strlen(name));
}

/* A segment of the largest size, in which so many busy hosts take turns. */
static struct shard_census full_segment(uint64_t hosts)
{
	uint64_t chunks = SEGMENT_BYTES_MAX / CHUNK_BYTES;
	uint64_t streams = MIN(hosts, chunks);

	return (struct shard_census){ streams, streams,
				      streams, chunks * CHUNK_SAMPLES,
				      chunks,  (double)chunks * CHUNK_SECONDS * NS_PER_SECOND };
}

/* Follows one host down to the shard that is split no more, and tells how many hosts that has. */
static uint64_t hosts_in_last_shard(unsigned fleet, unsigned *depth)
{
	g_autoptr(GArray) hashes = g_array_new(false, false, sizeof(uint64_t));
	uint32_t shard = ROOT_SHARD;

	for (unsigned i = 0; i < fleet; i++)
		g_array_append_vals(hashes, &(uint64_t){ hash_of_host(i) }, 1);
	for (;;) {
		struct shard_census census = full_segment(hashes->len);

		*depth = shard_depth(shard);
		if (!shard_is_too_wide(shard, &census, 1))
			return hashes->len;

		uint32_t child = shard_child(shard, hash_of_host(0));
		for (unsigned i = hashes->len; i-- > 0;) {
			if (shard_child(shard, g_array_index(hashes, uint64_t, i)) != child)
				g_array_remove_index_fast(hashes, i);
		}
		shard = child;
	}
}

static void runs_get_full_in_a_fleet_of_any_size(void **state)
{
	static const struct {
		unsigned hosts, depth;
	} fleets[] = { { 10, 0 }, { 300, 0 }, { 1000, 1 }, { 10000, 2 }, { 100000, 3 } };

	for (size_t i = 0; i < G_N_ELEMENTS(fleets); i++) {
		unsigned depth;
		uint64_t hosts = hosts_in_last_shard(fleets[i].hosts, &depth);

		assert_int_equal(depth, fleets[i].depth);
		assert_true(full_segment(hosts).samples / hosts >= RUN_SAMPLES_MAX);
	}
}

static void streams_that_cannot_gain_are_not_split(void **state)
{
	const struct shard_census wide = full_segment(10000);
	struct shard_census whole = wide, all_day = wide, many_chunks = wide;

	whole.cut_streams = wide.streams / 3;
	all_day.recorded_ns = (double)wide.streams * NS_PER_DAY;
	many_chunks.chunks = wide.streams * RUN_CHUNKS_MAX;
	assert_true(shard_is_too_wide(ROOT_SHARD, &wide, 1));
	assert_false(shard_is_too_wide(ROOT_SHARD, &wide, 100));
	assert_false(shard_is_too_wide(ROOT_SHARD, &whole, 1));
	assert_false(shard_is_too_wide(ROOT_SHARD, &all_day, 1));
	assert_false(shard_is_too_wide(ROOT_SHARD, &many_chunks, 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(runs_get_full_in_a_fleet_of_any_size),
		cmocka_unit_test(streams_that_cannot_gain_are_not_split),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
