#include "agent/capture/duplicate_records.h"

#include "agent/capture/live_record.h"
#include "shared/perf/sideband.h"

struct chosen_counter {
	uint32_t event, cpu;
	uint64_t id;
};

struct duplicate_records {
	GHashTable *threads; /* from a tid to an array of struct chosen_counter */
	GHashTable *ended, *ended_before;
};

DuplicateRecords *duplicate_records_new(void)
{
	DuplicateRecords *duplicates = g_new0(DuplicateRecords, 1);
	duplicates->threads =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	duplicates->ended = g_hash_table_new(NULL, NULL);
	duplicates->ended_before = g_hash_table_new(NULL, NULL);
	return duplicates;
}

void duplicate_records_free(DuplicateRecords *duplicates)
{
	if (!duplicates)
		return;
	g_hash_table_unref(duplicates->threads);
	g_hash_table_unref(duplicates->ended);
	g_hash_table_unref(duplicates->ended_before);
	g_free(duplicates);
}

static uint64_t choose_counter(DuplicateRecords *duplicates, uint32_t tid,
			       struct chosen_counter candidate)
{
	GArray *chosen = g_hash_table_lookup(duplicates->threads, GUINT_TO_POINTER(tid));
	if (!chosen) {
		chosen = g_array_new(false, false, sizeof(struct chosen_counter));
		g_hash_table_insert(duplicates->threads, GUINT_TO_POINTER(tid), chosen);
	}
	for (unsigned i = 0; i < chosen->len; i++) {
		const struct chosen_counter *counter =
			&g_array_index(chosen, struct chosen_counter, i);
		if (counter->event == candidate.event && counter->cpu == candidate.cpu)
			return counter->id;
	}
	g_array_append_val(chosen, candidate);
	return candidate.id;
}

/* A tid that is used again has other counters. */
static void forget_thread(DuplicateRecords *duplicates, void *tid)
{
	g_hash_table_remove(duplicates->threads, tid);
	g_hash_table_remove(duplicates->ended, tid);
	g_hash_table_remove(duplicates->ended_before, tid);
}

static void follow_task(DuplicateRecords *duplicates, const struct record *record)
{
	struct task_record task;
	g_autoptr(Error) err = task_record_parse(record, &task);
	if (err)
		return;
	void *tid = GUINT_TO_POINTER(task.tid);
	if (record->type == PERF_RECORD_EXIT)
		g_hash_table_add(duplicates->ended, tid);
	else
		forget_thread(duplicates, tid);
}

/* Another thread's exec ends the first thread, and takes its tid with no FORK. */
static void follow_exec(DuplicateRecords *duplicates, void *tid)
{
	if (g_hash_table_contains(duplicates->ended, tid) ||
	    g_hash_table_contains(duplicates->ended_before, tid))
		forget_thread(duplicates, tid);
}

bool duplicate_records_check(DuplicateRecords *duplicates, const struct event *event,
			     const struct record *record)
{
	struct sample_id sample_id = live_record_sample_id(record);
	if (record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC)
		follow_exec(duplicates, GUINT_TO_POINTER(sample_id.tid));
	struct chosen_counter candidate = { event->index, sample_id.cpu, sample_id.id };
	if (choose_counter(duplicates, sample_id.tid, candidate) != sample_id.id)
		return true;
	if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT)
		follow_task(duplicates, record);
	return false;
}

void duplicate_records_sweep(DuplicateRecords *duplicates)
{
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, duplicates->ended_before);
	for (void *tid; g_hash_table_iter_next(&iterator, &tid, NULL);)
		g_hash_table_remove(duplicates->threads, tid);
	g_hash_table_unref(duplicates->ended_before);
	duplicates->ended_before = duplicates->ended;
	duplicates->ended = g_hash_table_new(NULL, NULL);
}
