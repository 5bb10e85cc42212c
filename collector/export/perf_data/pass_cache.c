#include "collector/export/perf_data/pass_cache.h"

#include <lz4.h>

enum {
	CACHE_BYTES_MAX = 32 << 20,
	FORECAST_BYTES_MAX = CACHE_BYTES_MAX / 2 * 3,
	TRIAL_SHARE = 16, /* an earlier forecast counts as made at this share of the pass */
	ACCELERATION = 4
};

struct round {
	int size, compressed_size;
	char compressed[];
};

static void *compress_round(void *data)
{
	const GByteArray *round = data;
	int room = LZ4_compressBound((int)round->len);
	g_autofree struct round *kept = g_malloc(sizeof(*kept) + room);

	kept->size = (int)round->len;
	kept->compressed_size = LZ4_compress_fast((const char *)round->data, kept->compressed,
						  kept->size, room, ACCELERATION);
	return g_memdup2(kept, sizeof(*kept) + kept->compressed_size);
}

static void keep(PassCache *cache, struct round *round)
{
	g_queue_push_tail(&cache->rounds, round);
	cache->size += round->compressed_size;
}

static void await_compressor(PassCache *cache)
{
	if (cache->compressor)
		keep(cache, g_thread_join(g_steal_pointer(&cache->compressor)));
}

void pass_cache_add(PassCache *cache, GByteArray **round, double progress)
{
	GByteArray *full = *round;

	await_compressor(cache);
	if (cache->size > CACHE_BYTES_MAX ||
	    (double)cache->size / MAX(progress, 1.0 / TRIAL_SHARE) > FORECAST_BYTES_MAX)
		pass_cache_abandon(cache);
	if (cache->overflowed || full->len == 0)
		return;

	*round = cache->spare ?: g_byte_array_new();
	cache->spare = full;
	cache->compressor = g_thread_try_new("pass cache", compress_round, full, NULL);
	if (!cache->compressor)
		keep(cache, compress_round(full));
}

void pass_cache_take(PassCache *cache, GByteArray *out)
{
	g_autofree struct round *round = g_queue_pop_head(&cache->rounds);

	if (!round)
		return;
	LZ4_decompress_safe(round->compressed, (char *)put_space(out, round->size),
			    round->compressed_size, round->size);
	cache->size -= round->compressed_size;
}

void pass_cache_abandon(PassCache *cache)
{
	await_compressor(cache);
	g_clear_pointer(&cache->spare, g_byte_array_unref);
	g_queue_clear_full(&cache->rounds, g_free);
	cache->size = 0;
	cache->overflowed = true;
}
