/*
 * The input is the answers to watch requests, with a NUL between two. Whatever they hold, each
 * chunk's pods must be acceptable, or a collector would refuse the chunk with all its samples.
 */
#include <string.h>

#include "agent/kubernetes/watch_events.h"
#include "shared/log.h"
#include "shared/units.h"

enum {
	PIECE_SIZE = 97,
};

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	log_limit_warnings();
	return 0;
}

static void read_answer(WatchEvents *events, struct span answer, struct pod_arrival *arrival)
{
	g_assert_true(*watch_events_begin(events));
	for (size_t at = 0; at < answer.size; at += PIECE_SIZE) {
		struct span piece = { answer.data + at, MIN(PIECE_SIZE, answer.size - at) };
		arrival->now += NS_PER_MS;
		g_autoptr(Error) err = watch_events_read(events, piece, arrival);
		if (err)
			return;
	}
	if (answer.size % 2)
		watch_events_time_out(events);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(PodTable) table = pod_table_new();
	g_autoptr(WatchEvents) events = watch_events_new(table);
	struct pod_arrival arrival = { 100 * NS_PER_SECOND, 1800000000 * NS_PER_SECOND, 1 };

	for (size_t at = 0; at < size;) {
		struct span answer = { data + at, strnlen((const char *)data + at, size - at) };
		read_answer(events, answer, &arrival);
		g_autoptr(json_t) pods = pod_table_take(table, arrival.now, at == 0);
		g_assert_null(pods_check(pods));
		at += answer.size + 1;
	}
	return 0;
}
