#include "collector/query/exec/cut_counts.h"

enum {
	COMMAND_MEMORY = 192
};

struct cut_key {
	uint32_t comm, cause;
};

struct cut_counts {
	struct interner keys; /* since the last flush */
	GArray *samples;      /* uint64_t, for each of keys */
	GHashTable *commands; /* a uint64_t for each cause, by the command's name */
};

CutCounts *cut_counts_new(void)
{
	CutCounts *counts = g_new(CutCounts, 1);

	counts->keys = interner_new(sizeof(struct cut_key));
	counts->samples = g_array_new(false, true, sizeof(uint64_t));
	counts->commands = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	return counts;
}

void cut_counts_free(CutCounts *counts)
{
	if (!counts)
		return;
	interner_clear(&counts->keys);
	g_array_unref(counts->samples);
	g_hash_table_unref(counts->commands);
	g_free(counts);
}

void cut_counts_add(CutCounts *counts, uint32_t comm, uint32_t code, uint64_t samples)
{
	struct cut_key key = { comm, cut_cause_of_code(code) };
	uint32_t index = interner_add(&counts->keys, &key);

	if (index == counts->samples->len)
		g_array_set_size(counts->samples, index + 1);
	g_array_index(counts->samples, uint64_t, index) += samples;
}

static uint64_t *samples_of(CutCounts *counts, const char *command)
{
	uint64_t *samples = g_hash_table_lookup(counts->commands, command);

	if (!samples) {
		samples = g_new0(uint64_t, CUT_CAUSE_COUNT);
		g_hash_table_insert(counts->commands, g_strdup(command), samples);
	}
	return samples;
}

void cut_counts_flush(CutCounts *counts, const struct dictionary *dictionary)
{
	for (uint32_t i = 0; i < counts->samples->len; i++) {
		const struct cut_key *key = interner_at(&counts->keys, struct cut_key, i);

		samples_of(counts, dictionary_string(dictionary, key->comm))[key->cause] +=
			g_array_index(counts->samples, uint64_t, i);
	}
	interner_reset(&counts->keys);
	g_array_set_size(counts->samples, 0);
}

static void merge_command(void *command, void *added, void *counts)
{
	uint64_t *samples = samples_of(counts, command);

	for (enum cut_cause cause = 0; cause < CUT_CAUSE_COUNT; cause++)
		samples[cause] += ((const uint64_t *)added)[cause];
}

void cut_counts_merge(CutCounts *counts, const CutCounts *other)
{
	g_hash_table_foreach(other->commands, merge_command, counts);
}

size_t cut_counts_memory(const CutCounts *counts)
{
	return interner_memory(&counts->keys) +
	       (size_t)g_hash_table_size(counts->commands) * COMMAND_MEMORY;
}

/* Ties go by name, so that the warning does not depend on the order of the scan. */
static void summarize_command(void *command, void *by_cause, void *summaries)
{
	for (enum cut_cause cause = 0; cause < CUT_CAUSE_COUNT; cause++) {
		struct cut_summary *summary = &((struct cut_summary *)summaries)[cause];
		uint64_t samples = ((const uint64_t *)by_cause)[cause];

		summary->samples += samples;
		if (!samples || samples < summary->command_samples ||
		    (samples == summary->command_samples && strcmp(command, summary->command) > 0))
			continue;
		summary->command = command;
		summary->command_samples = samples;
	}
}

void cut_counts_summarize(const CutCounts *counts, struct cut_summary summaries[CUT_CAUSE_COUNT])
{
	memset(summaries, 0, CUT_CAUSE_COUNT * sizeof(*summaries));
	g_hash_table_foreach(counts->commands, summarize_command, summaries);
}
