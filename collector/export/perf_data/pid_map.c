#include "collector/export/perf_data/pid_map.h"

#include <glib.h>

struct number {
	uint64_t key; /* space and id */
	uint32_t number;
};

struct pid_map {
	GHashTable *numbers; /* struct number */
	GHashTable *taken;
	uint32_t spare;
};

/* GLib's own hash of 64 bits would send equal sums of space and id to one bucket. */
static unsigned number_hash(const void *key)
{
	return (*(const uint64_t *)key * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
}

PidMap *pid_map_new(void)
{
	PidMap *pids = g_new(PidMap, 1);

	pids->numbers = g_hash_table_new_full(number_hash, g_int64_equal, g_free, NULL);
	pids->taken = g_hash_table_new(NULL, NULL);
	pids->spare = PID_STRIDE / 2;
	return pids;
}

void pid_map_free(PidMap *pids)
{
	if (!pids)
		return;
	g_hash_table_unref(pids->numbers);
	g_hash_table_unref(pids->taken);
	g_free(pids);
}

static gboolean take(PidMap *pids, uint32_t number)
{
	return g_hash_table_add(pids->taken, GUINT_TO_POINTER(number));
}

static uint32_t take_number(PidMap *pids, uint32_t id)
{
	if (take(pids, id))
		return id;
	for (uint64_t number = (uint64_t)id + PID_STRIDE; number <= INT32_MAX;
	     number += PID_STRIDE) {
		if (take(pids, number))
			return number;
	}
	while (!take(pids, pids->spare))
		pids->spare++;
	return pids->spare;
}

uint32_t pid_map_translate(PidMap *pids, uint32_t space, uint32_t id)
{
	struct number entry = { .key = (uint64_t)space << 32 | id };
	const struct number *known = g_hash_table_lookup(pids->numbers, &entry);

	if (known)
		return known->number;
	entry.number = take_number(pids, id);
	g_hash_table_add(pids->numbers, g_memdup2(&entry, sizeof(entry)));
	return entry.number;
}

size_t pid_map_memory(const PidMap *pids)
{
	return (size_t)g_hash_table_size(pids->numbers) * PID_MAP_ENTRY_BYTES;
}
