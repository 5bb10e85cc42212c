#include "collector/export/perf_data/open_waits.h"

enum {
	WAIT_MEMORY = 64
};

struct open_wait {
	uint64_t began_ns;
	enum wait_state state;
};

GHashTable *open_waits_table_new(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

size_t open_waits_memory(GHashTable *waits)
{
	return (size_t)g_hash_table_size(waits) * WAIT_MEMORY;
}

uint64_t open_waits_follow(GHashTable *waits, const struct sample *sample, uint32_t tid,
			   uint64_t time_ns)
{
	/* More than this is no drift of a clock, but another wait: the end of one was lost. */
	const uint64_t drift_share = 100;
	const struct open_wait *open = g_hash_table_lookup(waits, GUINT_TO_POINTER(tid));
	enum wait_state state = misc_wait_state(sample->misc);
	uint64_t elapsed_ns = sample_wait(sample).elapsed_ns;

	if (sample->misc & MISC_WAIT_SUMMED)
		return elapsed_ns;
	if (open && open->state == state && elapsed_ns > sample->period) {
		uint64_t since_ns = time_ns - open->began_ns;

		if (MAX(since_ns, elapsed_ns) - MIN(since_ns, elapsed_ns) <=
		    elapsed_ns / drift_share)
			elapsed_ns = since_ns;
	}
	if (sample->misc & MISC_WAIT_GOES_ON)
		g_hash_table_insert(waits, GUINT_TO_POINTER(tid),
				    g_memdup2(&(struct open_wait){ time_ns - elapsed_ns, state },
					      sizeof(struct open_wait)));
	else
		g_hash_table_remove(waits, GUINT_TO_POINTER(tid));
	return elapsed_ns;
}
