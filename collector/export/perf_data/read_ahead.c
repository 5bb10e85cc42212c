#include "collector/export/perf_data/read_ahead.h"

static void *open_chunk(void *data)
{
	ReadAhead *ahead = data;

	return chunk_cursor_open(ahead->prescan, ahead->chunk, &ahead->cursor);
}

void read_ahead_start(ReadAhead *ahead, Prescan *prescan, uint32_t chunk)
{
	ahead->prescan = prescan;
	ahead->chunk = chunk;
	ahead->thread = g_thread_try_new("read ahead", open_chunk, ahead, NULL);
}

struct error *read_ahead_take(ReadAhead *ahead, Prescan *prescan, uint32_t chunk,
			      ChunkCursor **opened)
{
	if (!ahead->thread)
		return chunk_cursor_open(prescan, chunk, opened);
	g_assert(chunk == ahead->chunk);
	TRY(g_thread_join(g_steal_pointer(&ahead->thread)));
	*opened = g_steal_pointer(&ahead->cursor);
	return NULL;
}

void read_ahead_clear(ReadAhead *ahead)
{
	if (ahead->thread)
		error_free(g_thread_join(g_steal_pointer(&ahead->thread)));
	g_clear_pointer(&ahead->cursor, chunk_cursor_free);
}
