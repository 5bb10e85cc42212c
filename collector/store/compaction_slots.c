#include "collector/store/compaction_slots.h"

#include "collector/store/store_private.h"

enum {
	/* With less space to spare, the space rules hold only for one job at a time. */
	AMPLE_SPACE = 16 << 20,
	AMPLE_SPACE_RATIO = 4,
};

struct slot_table {
	Store *store;
	unsigned cores;
	size_t memory;
	GMutex committing;

	GMutex mutex; /* guards the rest, and the slots */
	GCond changed;
	GQueue waiting, running; /* oldest first */
	size_t held;
	size_t estimates[JOB_KINDS];
};

struct job_slot {
	SlotTable *table;
	enum job_kind kind;
	uint64_t source_bytes;
	bool is_long, interrupted, outgrown;
	size_t held, peak;
};

SlotTable *slot_table_new(Store *store, unsigned cores)
{
	SlotTable *table = g_new0(SlotTable, 1);

	table->store = store;
	table->cores = cores;
	table->memory = store->options.memory / 3;
	g_mutex_init(&table->committing);
	g_mutex_init(&table->mutex);
	g_cond_init(&table->changed);
	for (enum job_kind kind = 0; kind < JOB_KINDS; kind++)
		table->estimates[kind] = table->memory / MIN(cores + 1, 4);
	return table;
}

void slot_table_free(SlotTable *table)
{
	g_mutex_clear(&table->committing);
	g_mutex_clear(&table->mutex);
	g_cond_clear(&table->changed);
	g_free(table);
}

static unsigned count_of_kind(const GQueue *slots, enum job_kind kind)
{
	unsigned count = 0;

	for (const GList *link = slots->head; link; link = link->next)
		count += ((const JobSlot *)link->data)->kind == kind;
	return count;
}

bool slot_table_has_waiting(SlotTable *table, enum job_kind kind)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	return count_of_kind(&table->waiting, kind) > 0;
}

static void interrupt(void *data, void *unused)
{
	JobSlot *slot = data;

	slot->interrupted = slot->is_long;
}

void slot_table_interrupt(SlotTable *table)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	g_queue_foreach(&table->waiting, interrupt, NULL);
	g_queue_foreach(&table->running, interrupt, NULL);
}

JobSlot *job_slot_new(SlotTable *table, enum job_kind kind, uint64_t source_bytes, bool is_long)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	JobSlot *slot = g_new(JobSlot, 1);

	*slot = (JobSlot){ table, kind, source_bytes, is_long };
	g_queue_push_tail(&table->waiting, slot);
	return slot;
}

/* Jobs start in order, but packs do not wait for a merge that itself waits for another. */
static bool is_next(const SlotTable *table, const JobSlot *slot)
{
	bool may_pass = slot->kind == JOB_PACKS &&
			table->running.length > count_of_kind(&table->running, JOB_PACKS);

	for (const GList *link = table->waiting.head; link->data != slot; link = link->next) {
		if (!may_pass || ((const JobSlot *)link->data)->kind == JOB_PACKS)
			return false;
	}
	return true;
}

static bool fits_beside_others(const SlotTable *table, const JobSlot *slot, uint64_t spare_bytes)
{
	uint64_t bytes = slot->source_bytes;

	for (const GList *link = table->running.head; link; link = link->next)
		bytes += ((const JobSlot *)link->data)->source_bytes;
	return count_of_kind(&table->running, slot->kind) < table->cores &&
	       table->held + table->estimates[slot->kind] <= table->memory &&
	       AMPLE_SPACE + AMPLE_SPACE_RATIO * bytes <= spare_bytes;
}

static void hold(JobSlot *slot, size_t memory)
{
	slot->table->held += memory - slot->held;
	slot->held = memory;
}

void job_slot_wait(JobSlot *slot)
{
	SlotTable *table = slot->table;
	uint64_t spare_bytes = store_spare_bytes(table->store);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	while (!is_next(table, slot) ||
	       (table->running.length && !fits_beside_others(table, slot, spare_bytes)))
		g_cond_wait(&table->changed, &table->mutex);
	g_queue_remove(&table->waiting, slot);
	g_queue_push_tail(&table->running, slot);
	hold(slot, table->estimates[slot->kind]);
	g_cond_broadcast(&table->changed);
}

struct error *job_slot_update(JobSlot *slot, size_t memory)
{
	SlotTable *table = slot->table;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	if (table->store->stopping)
		return error_new(ERROR_CONFLICT, "the collector is stopping");
	if (slot->interrupted)
		return error_new(ERROR_CONFLICT, "ingest waits for compaction");
	slot->peak = MAX(slot->peak, memory);
	hold(slot, MAX(slot->held, memory));
	if (table->held <= table->memory || table->running.head->data == slot)
		return NULL;
	slot->outgrown = true;
	return error_new(ERROR_CONFLICT, "another job needs the memory");
}

GMutex *job_slot_commit_lock(JobSlot *slot)
{
	return &slot->table->committing;
}

/* An estimate falls slowly, because a job that has to give up wastes more than one that waits. */
static size_t next_estimate(const JobSlot *slot, size_t estimate)
{
	if (slot->outgrown)
		return MAX(estimate, slot->peak) / 4 * 5;
	return slot->peak > estimate ? slot->peak : (estimate + slot->peak) / 2;
}

void job_slot_free(JobSlot *slot)
{
	if (!slot)
		return;

	SlotTable *table = slot->table;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	size_t *estimate = &table->estimates[slot->kind];

	*estimate = MIN(table->memory, next_estimate(slot, *estimate));
	hold(slot, 0);
	g_queue_remove(&table->waiting, slot);
	g_queue_remove(&table->running, slot);
	g_cond_broadcast(&table->changed);
	g_free(slot);
}
