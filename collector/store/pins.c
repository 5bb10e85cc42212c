#include "collector/store/pins.h"

#include <pthread.h>

#include "collector/objects/backend.h"
#include "shared/log.h"

enum {
	GRACE_US = 2 * G_USEC_PER_SEC,
	COPIES_SHARE_OF_MEMORY = 4 /* a quarter */
};

struct pin {
	char *name;
	unsigned readers;
	int64_t retired; /* its number among the retirements, from 1; or 0 */
	int64_t retired_us;
	uint64_t size;

	/* Readers share one descriptor, so that closing it gives the file's blocks back. */
	GRWLock lock;
	ObjectFile *file; /* while it is open, and not reclaimed */
	unsigned opened;
	atomic_bool reclaimed;
	uint8_t *copy; /* of one that is reclaimed, or NULL */
	struct memory_pool *pool;
};

struct pinned_file {
	ObjectFile base;
	struct pin *pin;
};

struct pin_table {
	Objects pinned; /* for readers */
	Objects *objects;
	Lease *lease; /* may be NULL */
	/* Not a GRWLock: a steady flow of queries would keep its writer out for ever. */
	pthread_rwlock_t lookups;
	GMutex mutex;
	GHashTable *by_name;
	uint64_t retired_bytes;
	_Atomic uint64_t copied_bytes;
	int64_t retirements;
};

struct pins {
	PinTable *table;
	int64_t epoch; /* from lease_begin_reading() */
	GPtrArray *held;
};

static struct error *reclaimed_error(const struct pin *pin)
{
	return error_new(ERROR_UNAVAILABLE,
			 "the room of %s was needed for new samples before it was read; try again",
			 pin->name);
}

static struct error *pinned_read(ObjectFile *file, uint64_t position, void *out, size_t size)
{
	struct pin *pin = ((struct pinned_file *)file)->pin;
	g_autoptr(GRWLockReaderLocker) lock = g_rw_lock_reader_locker_new(&pin->lock);

	if (pin->file)
		return object_file_read(pin->file, position, out, size);
	if (!pin->copy || position + size > pin->size)
		return reclaimed_error(pin);
	memcpy(out, pin->copy + position, size);
	return NULL;
}

static void pinned_close(ObjectFile *file)
{
	struct pin *pin = ((struct pinned_file *)file)->pin;
	g_autoptr(GRWLockWriterLocker) lock = g_rw_lock_writer_locker_new(&pin->lock);

	if (--pin->opened == 0)
		g_clear_pointer(&pin->file, object_file_close);
	g_free(file);
}

static struct error *pinned_open(Objects *base, const char *name, ObjectFile **file)
{
	PinTable *table = (PinTable *)base;

	g_mutex_lock(&table->mutex);
	struct pin *pin = g_hash_table_lookup(table->by_name, name);
	g_mutex_unlock(&table->mutex);
	g_assert(pin);

	g_autoptr(GRWLockWriterLocker) lock = g_rw_lock_writer_locker_new(&pin->lock);
	if (!pin->file && !pin->reclaimed)
		TRY(objects_open_file(table->objects, name, &pin->file));
	pin->opened++;

	struct pinned_file opened = { { pin->file ? object_file_size(pin->file) : pin->size,
					pinned_read, pinned_close },
				      pin };
	*file = g_memdup2(&opened, sizeof(opened));
	return NULL;
}

Objects *pin_table_objects(PinTable *table)
{
	/* Nothing is reclaimed from a remote store, whose opens are slow. */
	return objects_are_remote(table->objects) ? table->objects : &table->pinned;
}

PinTable *pin_table_new(Objects *objects, Lease *lease)
{
	static const struct objects_backend for_readers = { .open_file = pinned_open };
	PinTable *table = g_new0(PinTable, 1);

	table->pinned.backend = &for_readers;
	table->objects = objects;
	table->lease = lease;
	table->lookups = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	g_mutex_init(&table->mutex);
	table->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	return table;
}

void pin_table_free(PinTable *table)
{
	pthread_rwlock_destroy(&table->lookups);
	g_mutex_clear(&table->mutex);
	g_hash_table_unref(table->by_name);
	g_free(table);
}

void pin_table_pause_lookups(PinTable *table)
{
	pthread_rwlock_wrlock(&table->lookups);
}

void pin_table_resume_lookups(PinTable *table)
{
	pthread_rwlock_unlock(&table->lookups);
}

bool pin_table_is_pinned(PinTable *table, const char *name)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	return g_hash_table_contains(table->by_name, name);
}

void pin_table_retire(PinTable *table, const char *name, uint64_t size)
{
	/* Once the lookups under way have ended, nobody can learn this name any more. */
	pin_table_pause_lookups(table);
	pin_table_resume_lookups(table);

	g_mutex_lock(&table->mutex);
	struct pin *pin = g_hash_table_lookup(table->by_name, name);
	if (pin && !pin->retired) {
		pin->retired = ++table->retirements;
		pin->retired_us = g_get_monotonic_time();
		pin->size = size;
		table->retired_bytes += size;
	}
	g_mutex_unlock(&table->mutex);
	if (!pin)
		log_as_warning(objects_delete(table->objects, name));
}

uint64_t pin_table_retired_bytes(PinTable *table)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	return table->retired_bytes;
}

int64_t pin_table_retirements(PinTable *table)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	return table->retirements;
}

static gboolean is_among_first_retired(void *name G_GNUC_UNUSED, void *value, void *count)
{
	const struct pin *pin = value;

	return pin->retired && pin->retired <= *(int64_t *)count;
}

bool pin_table_holds_retired(PinTable *table, int64_t retirements)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);

	return g_hash_table_find(table->by_name, is_among_first_retired, &retirements);
}

Pins *pins_begin_lookup(PinTable *table)
{
	Pins *pins = g_new(Pins, 1);

	*pins = (Pins){ table, table->lease ? lease_begin_reading(table->lease) : 0,
			g_ptr_array_new() };
	pthread_rwlock_rdlock(&table->lookups);
	return pins;
}

void pins_end_lookup(Pins *pins)
{
	pthread_rwlock_unlock(&pins->table->lookups);
}

void pins_add(Pins *pins, const char *name)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&pins->table->mutex);
	struct pin *pin = g_hash_table_lookup(pins->table->by_name, name);

	if (!pin) {
		pin = g_new0(struct pin, 1);
		pin->name = g_strdup(name);
		g_rw_lock_init(&pin->lock);
		g_hash_table_insert(pins->table->by_name, pin->name, pin);
	}
	pin->readers++;
	g_ptr_array_add(pins->held, pin);
}

static void delete_retired(PinTable *table, const struct pin *pin)
{
	log_as_warning(objects_delete(table->objects, pin->name));

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	table->retired_bytes -= pin->size;
}

/* The deletion, which may be slow, holds up no other reader. */
static void drop(PinTable *table, struct pin *pin)
{
	g_mutex_lock(&table->mutex);
	bool last = --pin->readers == 0;
	if (last)
		g_hash_table_steal(table->by_name, pin->name);
	g_mutex_unlock(&table->mutex);
	if (!last)
		return;

	if (pin->retired && !pin->reclaimed)
		delete_retired(table, pin);
	if (pin->copy) {
		pin->pool->used -= (int64_t)pin->size;
		table->copied_bytes -= pin->size;
	}
	g_rw_lock_clear(&pin->lock);
	g_free(pin->copy);
	g_free(pin->name);
	g_free(pin);
}

static bool copy_to_memory(PinTable *table, struct pin *pin, struct memory_pool *pool)
{
	g_autoptr(ObjectFile) file = NULL;

	if (table->copied_bytes + pin->size > (uint64_t)pool->size / COPIES_SHARE_OF_MEMORY ||
	    pool->used + (int64_t)pin->size > pool->size)
		return false;

	g_autofree uint8_t *copy = g_malloc(pin->size + 1);
	g_autoptr(Error) err = objects_open_file(table->objects, pin->name, &file)
				       ?: object_file_read(file, 0, copy, pin->size);
	if (err)
		return false;

	g_autoptr(GRWLockWriterLocker) lock = g_rw_lock_writer_locker_new(&pin->lock);
	pin->copy = g_steal_pointer(&copy);
	pin->pool = pool;
	pool->used += (int64_t)pin->size;
	table->copied_bytes += pin->size;
	return true;
}

static bool reclaim(PinTable *table, struct pin *pin, struct memory_pool *pool)
{
	if (!copy_to_memory(table, pin, pool) &&
	    g_get_monotonic_time() - pin->retired_us < GRACE_US)
		return false;
	g_rw_lock_writer_lock(&pin->lock);
	pin->reclaimed = true;
	g_clear_pointer(&pin->file, object_file_close);
	g_rw_lock_writer_unlock(&pin->lock);
	delete_retired(table, pin);
	return true;
}

static int compare_by_retirement(const void *first, const void *second)
{
	const struct pin *a = *(struct pin *const *)first;
	const struct pin *b = *(struct pin *const *)second;

	return (a->retired > b->retired) - (a->retired < b->retired);
}

/* The caller drops each. */
static GPtrArray *pin_retired_files(PinTable *table)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&table->mutex);
	GPtrArray *pins = g_ptr_array_new();
	GHashTableIter all;
	struct pin *pin;

	g_hash_table_iter_init(&all, table->by_name);
	while (g_hash_table_iter_next(&all, NULL, (void **)&pin)) {
		if (pin->retired && !pin->reclaimed) {
			pin->readers++;
			g_ptr_array_add(pins, pin);
		}
	}
	g_ptr_array_sort(pins, compare_by_retirement);
	return pins;
}

void pin_table_reclaim(PinTable *table, uint64_t bytes, struct memory_pool *pool)
{
	g_autoptr(GPtrArray) pins = pin_retired_files(table);

	for (unsigned i = 0; i < pins->len; i++) {
		struct pin *pin = pins->pdata[i];

		if (bytes && reclaim(table, pin, pool))
			bytes -= MIN(bytes, pin->size);
		drop(table, pin);
	}
}

void pins_free(Pins *pins)
{
	if (!pins)
		return;
	for (unsigned i = 0; i < pins->held->len; i++)
		drop(pins->table, pins->held->pdata[i]);
	if (pins->table->lease)
		lease_end_reading(pins->table->lease, pins->epoch);
	g_ptr_array_unref(pins->held);
	g_free(pins);
}
