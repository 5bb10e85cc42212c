#include "collector/store/pins.h"

#include <pthread.h>

#include "shared/log.h"

struct pin {
	unsigned readers;
	bool retired;
	uint64_t size;
};

struct pins {
	Objects *objects;
	/* Not a GRWLock: a steady flow of queries would keep its writer out for ever. */
	pthread_rwlock_t lookups;
	GMutex mutex;
	GHashTable *by_name;
	uint64_t retired_bytes;
};

Pins *pins_new(Objects *objects)
{
	Pins *pins = g_new0(Pins, 1);

	pins->objects = objects;
	pins->lookups = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	g_mutex_init(&pins->mutex);
	pins->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	return pins;
}

void pins_free(Pins *pins)
{
	pthread_rwlock_destroy(&pins->lookups);
	g_mutex_clear(&pins->mutex);
	g_hash_table_unref(pins->by_name);
	g_free(pins);
}

void pins_begin_lookup(Pins *pins)
{
	pthread_rwlock_rdlock(&pins->lookups);
}

void pins_end_lookup(Pins *pins)
{
	pthread_rwlock_unlock(&pins->lookups);
}

void pins_add(Pins *pins, const char *name)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&pins->mutex);
	struct pin *pin = g_hash_table_lookup(pins->by_name, name);

	if (!pin) {
		pin = g_new0(struct pin, 1);
		g_hash_table_insert(pins->by_name, g_strdup(name), pin);
	}
	pin->readers++;
}

void pins_drop(Pins *pins, const char *name)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&pins->mutex);
	struct pin *pin = g_hash_table_lookup(pins->by_name, name);

	if (--pin->readers > 0)
		return;
	if (pin->retired) {
		log_as_warning(objects_delete(pins->objects, name));
		pins->retired_bytes -= pin->size;
	}
	g_hash_table_remove(pins->by_name, name);
}

void pins_retire(Pins *pins, const char *name, uint64_t size)
{
	/* Once the lookups under way have ended, nobody can learn this name any more. */
	pthread_rwlock_wrlock(&pins->lookups);
	pthread_rwlock_unlock(&pins->lookups);

	g_mutex_lock(&pins->mutex);
	struct pin *pin = g_hash_table_lookup(pins->by_name, name);
	if (pin && !pin->retired) {
		pin->retired = true;
		pin->size = size;
		pins->retired_bytes += size;
	}
	g_mutex_unlock(&pins->mutex);
	if (!pin)
		log_as_warning(objects_delete(pins->objects, name));
}

uint64_t pins_retired_bytes(Pins *pins)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&pins->mutex);

	return pins->retired_bytes;
}
