#include "agent/capture/duplicates.h"

#include "agent/capture/live_record.h"
#include "shared/perf/sideband.h"

struct speaker {
	uint32_t event, cpu;
	uint64_t id;
};

struct duplicates {
	GHashTable *threads; /* from a tid to an array of struct speaker */
	GHashTable *ended, *ended_before;
};

Duplicates *duplicates_new(void)
{
	Duplicates *duplicates = g_new0(Duplicates, 1);
	duplicates->threads =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	duplicates->ended = g_hash_table_new(NULL, NULL);
	duplicates->ended_before = g_hash_table_new(NULL, NULL);
	return duplicates;
}

void duplicates_free(Duplicates *duplicates)
{
	if (!duplicates)
		return;
	g_hash_table_unref(duplicates->threads);
	g_hash_table_unref(duplicates->ended);
	g_hash_table_unref(duplicates->ended_before);
	g_free(duplicates);
}

static uint64_t find_speaker(Duplicates *duplicates, uint32_t tid, struct speaker candidate)
{
	GArray *speakers = g_hash_table_lookup(duplicates->threads, GUINT_TO_POINTER(tid));
	if (!speakers) {
		speakers = g_array_new(false, false, sizeof(struct speaker));
		g_hash_table_insert(duplicates->threads, GUINT_TO_POINTER(tid), speakers);
	}
	for (unsigned i = 0; i < speakers->len; i++) {
		const struct speaker *speaker = &g_array_index(speakers, struct speaker, i);
		if (speaker->event == candidate.event && speaker->cpu == candidate.cpu)
			return speaker->id;
	}
	g_array_append_val(speakers, candidate);
	return candidate.id;
}

/* A tid that is used again has other counters. */
static void forget_thread(Duplicates *duplicates, void *tid)
{
	g_hash_table_remove(duplicates->threads, tid);
	g_hash_table_remove(duplicates->ended, tid);
	g_hash_table_remove(duplicates->ended_before, tid);
}

static void follow_task(Duplicates *duplicates, const struct record *record)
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
static void follow_exec(Duplicates *duplicates, void *tid)
{
	if (g_hash_table_contains(duplicates->ended, tid) ||
	    g_hash_table_contains(duplicates->ended_before, tid))
		forget_thread(duplicates, tid);
}

bool duplicates_check(Duplicates *duplicates, const struct event *event,
		      const struct record *record)
{
	struct origin origin = live_record_origin(record);
	if (record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC)
		follow_exec(duplicates, GUINT_TO_POINTER(origin.tid));
	struct speaker candidate = { event->index, origin.cpu, origin.id };
	if (find_speaker(duplicates, origin.tid, candidate) != origin.id)
		return true;
	if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT)
		follow_task(duplicates, record);
	return false;
}

void duplicates_sweep(Duplicates *duplicates)
{
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, duplicates->ended_before);
	for (void *tid; g_hash_table_iter_next(&iterator, &tid, NULL);)
		g_hash_table_remove(duplicates->threads, tid);
	g_hash_table_unref(duplicates->ended_before);
	duplicates->ended_before = duplicates->ended;
	duplicates->ended = g_hash_table_new(NULL, NULL);
}
