#include "collector/store/pins.h"

#include <pthread.h>

#include "shared/log.h"

struct pin {
	char *name;
	unsigned readers;
	int64_t retired; /* as which one, counting from 1; or 0 */
	uint64_t size;
};

struct pin_board {
	Objects *objects;
	Lease *lease; /* may be NULL */
	/* Not a GRWLock: a steady flow of queries would keep its writer out for ever. */
	pthread_rwlock_t lookups;
	GMutex mutex;
	GHashTable *by_name;
	uint64_t retired_bytes;
	int64_t retirements;
};

struct pins {
	PinBoard *board;
	int64_t ticket; /* the lease's */
	GPtrArray *held;
};

PinBoard *pin_board_new(Objects *objects, Lease *lease)
{
	PinBoard *board = g_new0(PinBoard, 1);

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
		g_hash_table_insert(pins->board->by_name, pin->name, pin);
	}
	pin->readers++;
	g_ptr_array_add(pins->held, pin);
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

	if (pin->retired) {
		log_as_warning(objects_delete(board->objects, pin->name));
		g_mutex_lock(&board->mutex);
		board->retired_bytes -= pin->size;
		g_mutex_unlock(&board->mutex);
	}
	g_free(pin->name);
	g_free(pin);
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
