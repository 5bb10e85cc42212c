#include "collector/store/pins.h"

#include <pthread.h>

#include "collector/store/objects_backend.h"
#include "shared/log.h"

enum {
	GRACE_US = 2 * G_USEC_PER_SEC,
	COPIES_SHARE_OF_MEMORY = 4 /* a quarter */
};

struct pin {
	char *name;
	unsigned readers;
	int64_t retired; /* as which one, counting from 1; or 0 */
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

struct pin_board {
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
	PinBoard *board;
	int64_t ticket; /* the lease's */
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
	PinBoard *board = (PinBoard *)base;

	g_mutex_lock(&board->mutex);
	struct pin *pin = g_hash_table_lookup(board->by_name, name);
	g_mutex_unlock(&board->mutex);
	g_assert(pin);

	g_autoptr(GRWLockWriterLocker) lock = g_rw_lock_writer_locker_new(&pin->lock);
	if (!pin->file && !pin->reclaimed)
		TRY(objects_open_file(board->objects, name, &pin->file));
	pin->opened++;

	struct pinned_file opened = { { pin->file ? object_file_size(pin->file) : pin->size,
					pinned_read, pinned_close },
				      pin };
	*file = g_memdup2(&opened, sizeof(opened));
	return NULL;
}

Objects *pin_board_objects(PinBoard *board)
{
	/* Nothing is reclaimed from a remote store, whose opens are slow. */
	return objects_are_remote(board->objects) ? board->objects : &board->pinned;
}

PinBoard *pin_board_new(Objects *objects, Lease *lease)
{
	static const struct objects_backend for_readers = { .open_file = pinned_open };
	PinBoard *board = g_new0(PinBoard, 1);

	board->pinned.backend = &for_readers;
	board->objects = objects;
	board->lease = lease;
	board->lookups = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	g_mutex_init(&board->mutex);
	board->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	return board;
}

void pin_board_free(PinBoard *board)
{
	pthread_rwlock_destroy(&board->lookups);
	g_mutex_clear(&board->mutex);
	g_hash_table_unref(board->by_name);
	g_free(board);
}

void pin_board_pause_lookups(PinBoard *board)
{
	pthread_rwlock_wrlock(&board->lookups);
}

void pin_board_resume_lookups(PinBoard *board)
{
	pthread_rwlock_unlock(&board->lookups);
}

bool pin_board_is_pinned(PinBoard *board, const char *name)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&board->mutex);

	return g_hash_table_contains(board->by_name, name);
}

void pin_board_retire(PinBoard *board, const char *name, uint64_t size)
{
	/* Once the lookups under way have ended, nobody can learn this name any more. */
	pin_board_pause_lookups(board);
	pin_board_resume_lookups(board);

	g_mutex_lock(&board->mutex);
	struct pin *pin = g_hash_table_lookup(board->by_name, name);
	if (pin && !pin->retired) {
		pin->retired = ++board->retirements;
		pin->retired_us = g_get_monotonic_time();
		pin->size = size;
		board->retired_bytes += size;
	}
	g_mutex_unlock(&board->mutex);
	if (!pin)
		log_as_warning(objects_delete(board->objects, name));
}

uint64_t pin_board_retired_bytes(PinBoard *board)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&board->mutex);

	return board->retired_bytes;
}

int64_t pin_board_retirements(PinBoard *board)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&board->mutex);

	return board->retirements;
}

static gboolean is_among_first_retired(void *name G_GNUC_UNUSED, void *value, void *count)
{
	const struct pin *pin = value;

	return pin->retired && pin->retired <= *(int64_t *)count;
}

bool pin_board_holds_retired(PinBoard *board, int64_t retirements)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&board->mutex);

	return g_hash_table_find(board->by_name, is_among_first_retired, &retirements);
}

Pins *pins_begin_lookup(PinBoard *board)
{
	Pins *pins = g_new(Pins, 1);

	*pins = (Pins){ board, board->lease ? lease_begin_reading(board->lease) : 0,
			g_ptr_array_new() };
	pthread_rwlock_rdlock(&board->lookups);
	return pins;
}

void pins_end_lookup(Pins *pins)
{
	pthread_rwlock_unlock(&pins->board->lookups);
}

void pins_add(Pins *pins, const char *name)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&pins->board->mutex);
	struct pin *pin = g_hash_table_lookup(pins->board->by_name, name);

	if (!pin) {
		pin = g_new0(struct pin, 1);
		pin->name = g_strdup(name);
		g_rw_lock_init(&pin->lock);
		g_hash_table_insert(pins->board->by_name, pin->name, pin);
	}
	pin->readers++;
	g_ptr_array_add(pins->held, pin);
}

static void delete_retired(PinBoard *board, const struct pin *pin)
{
	log_as_warning(objects_delete(board->objects, pin->name));

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&board->mutex);
	board->retired_bytes -= pin->size;
}

/* The deletion, which may be slow, holds up no other reader. */
static void drop(PinBoard *board, struct pin *pin)
{
	g_mutex_lock(&board->mutex);
	bool last = --pin->readers == 0;
	if (last)
		g_hash_table_steal(board->by_name, pin->name);
	g_mutex_unlock(&board->mutex);
	if (!last)
		return;

	if (pin->retired && !pin->reclaimed)
		delete_retired(board, pin);
	if (pin->copy) {
		pin->pool->used -= (int64_t)pin->size;
		board->copied_bytes -= pin->size;
	}
	g_rw_lock_clear(&pin->lock);
	g_free(pin->copy);
	g_free(pin->name);
	g_free(pin);
}

static bool copy_to_memory(PinBoard *board, struct pin *pin, struct memory_pool *pool)
{
	g_autoptr(ObjectFile) file = NULL;

	if (board->copied_bytes + pin->size > (uint64_t)pool->size / COPIES_SHARE_OF_MEMORY ||
	    pool->used + (int64_t)pin->size > pool->size)
		return false;

	g_autofree uint8_t *copy = g_malloc(pin->size + 1);
	g_autoptr(Error) err = objects_open_file(board->objects, pin->name, &file)
				       ?: object_file_read(file, 0, copy, pin->size);
	if (err)
		return false;

	g_autoptr(GRWLockWriterLocker) lock = g_rw_lock_writer_locker_new(&pin->lock);
	pin->copy = g_steal_pointer(&copy);
	pin->pool = pool;
	pool->used += (int64_t)pin->size;
	board->copied_bytes += pin->size;
	return true;
}

static bool reclaim(PinBoard *board, struct pin *pin, struct memory_pool *pool)
{
	if (!copy_to_memory(board, pin, pool) &&
	    g_get_monotonic_time() - pin->retired_us < GRACE_US)
		return false;
	g_rw_lock_writer_lock(&pin->lock);
	pin->reclaimed = true;
	g_clear_pointer(&pin->file, object_file_close);
	g_rw_lock_writer_unlock(&pin->lock);
	delete_retired(board, pin);
	return true;
}

static int compare_by_retirement(const void *first, const void *second)
{
	const struct pin *a = *(struct pin *const *)first;
	const struct pin *b = *(struct pin *const *)second;

	return (a->retired > b->retired) - (a->retired < b->retired);
}

/* The caller drops each. */
static GPtrArray *pin_retired_files(PinBoard *board)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&board->mutex);
	GPtrArray *pins = g_ptr_array_new();
	GHashTableIter all;
	struct pin *pin;

	g_hash_table_iter_init(&all, board->by_name);
	while (g_hash_table_iter_next(&all, NULL, (void **)&pin)) {
		if (pin->retired && !pin->reclaimed) {
			pin->readers++;
			g_ptr_array_add(pins, pin);
		}
	}
	g_ptr_array_sort(pins, compare_by_retirement);
	return pins;
}

void pin_board_reclaim(PinBoard *board, uint64_t bytes, struct memory_pool *pool)
{
	g_autoptr(GPtrArray) pins = pin_retired_files(board);

	for (unsigned i = 0; i < pins->len; i++) {
		struct pin *pin = pins->pdata[i];

		if (bytes && reclaim(board, pin, pool))
			bytes -= MIN(bytes, pin->size);
		drop(board, pin);
	}
}

void pins_free(Pins *pins)
{
	if (!pins)
		return;
	for (unsigned i = 0; i < pins->held->len; i++)
		drop(pins->board, pins->held->pdata[i]);
	if (pins->board->lease)
		lease_end_reading(pins->board->lease, pins->ticket);
	g_ptr_array_unref(pins->held);
	g_free(pins);
}
