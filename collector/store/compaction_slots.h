/*
 * Decides how many compaction jobs run at once, by the memory and the disk space that they need.
 *
 * A job's memory shows only as it runs. So it starts with what the last one of its kind took. If
 * the jobs together then outgrow compaction's memory, the oldest goes on and the others give up.
 * Thread-safe.
 */
#pragma once

#include "collector/store/store.h"

enum job_kind {
	JOB_PACKS,
	JOB_SEGMENTS,
	JOB_ROLLUPS,
	JOB_KINDS,
};

typedef struct slot_table SlotTable;

SlotTable *slot_table_new(Store *store, unsigned cores);
void slot_table_free(SlotTable *table);

/* For jobs outside this folder, which share compaction's memory. */
SlotTable *store_slots(Store *store);

/* Whether a job of this kind is waiting for its slot, so that another need not be chosen yet. */
bool slot_table_has_waiting(SlotTable *table, enum job_kind kind);

/* Makes the long jobs that have a slot by now give up. */
void slot_table_interrupt(SlotTable *table);

typedef struct job_slot JobSlot;

/* Joins the line. A long job is one that ingest cannot wait for. */
JobSlot *job_slot_new(SlotTable *table, enum job_kind kind, uint64_t source_bytes, bool is_long);
void job_slot_free(JobSlot *slot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(JobSlot, job_slot_free)

/* Returns once the job may run. */
void job_slot_wait(JobSlot *slot);

/* Tells what memory the job holds now. ERROR_CONFLICT if it has to give up. */
struct error *job_slot_update(JobSlot *slot, size_t memory);

/* Held around a commit, so that compaction takes one of the catalog's connections at a time. */
GMutex *job_slot_commit_lock(JobSlot *slot);
