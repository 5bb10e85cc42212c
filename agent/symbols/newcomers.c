#include "agent/symbols/newcomers.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "shared/files.h"

#define HOLD_US (2 * G_TIME_SPAN_SECOND)

enum {
	NEWCOMERS_MAX = 4096
};

struct newcomer {
	struct module_id module;
	/* Also one that was not found, so that it is not sought at each exec. */
	struct binary binary;
	int64_t time_us;
};

struct newcomers {
	Identities *identities;
	GHashTable *held; /* struct newcomer, as a set by module */
	GQueue by_age;    /* the same, the oldest first */
	unsigned room;
};

static void newcomer_free(void *data)
{
	struct newcomer *newcomer = data;
	fd_close(newcomer->binary.fd);
	g_free(newcomer);
}

Newcomers *newcomers_new(Identities *identities)
{
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	Newcomers *newcomers = g_new(Newcomers, 1);
	*newcomers = (Newcomers){
		.identities = identities,
		.held = g_hash_table_new_full(module_id_hash, module_id_equal, newcomer_free, NULL),
		.room = CLAMP(limit.rlim_cur / 16, 1, NEWCOMERS_MAX),
	};
	return newcomers;
}

void newcomers_free(Newcomers *newcomers)
{
	g_queue_clear(&newcomers->by_age);
	g_hash_table_unref(newcomers->held);
	g_free(newcomers);
}

static struct newcomer *newcomers_find(Newcomers *newcomers, const struct module_id *module)
{
	return g_hash_table_lookup(newcomers->held, module);
}

static void drop_oldest(Newcomers *newcomers)
{
	g_hash_table_remove(newcomers->held, g_queue_pop_head(&newcomers->by_age));
}

void newcomers_add(Newcomers *newcomers, const struct mmap_record *mmap, bool suspect)
{
	if (newcomers_find(newcomers, &mmap->module))
		return;
	if (newcomers->by_age.length >= newcomers->room)
		drop_oldest(newcomers);
	struct newcomer *newcomer = g_new(struct newcomer, 1);
	*newcomer = (struct newcomer){ .module = mmap->module, .time_us = g_get_monotonic_time() };
	struct sighting sighting = { mmap->pid, mmap->start, mmap->start + mmap->size, mmap->path,
				     .suspect = suspect };
	struct wanted_module wanted = { &mmap->module, newcomers->identities };
	binary_find(&sighting, &(struct file_test){ file_holds_module, &wanted },
		    &newcomer->binary);
	g_hash_table_add(newcomers->held, newcomer);
	g_queue_push_tail(&newcomers->by_age, newcomer);
}

bool newcomers_came_late(Newcomers *newcomers, const struct module_id *module)
{
	const struct newcomer *newcomer = newcomers_find(newcomers, module);
	return newcomer && newcomer->binary.fd < 0;
}

struct binary newcomers_take(Newcomers *newcomers, const struct module_id *module)
{
	struct newcomer *newcomer = newcomers_find(newcomers, module);
	if (!newcomer)
		return (struct binary){ .fd = -1 };
	struct binary binary = newcomer->binary;
	newcomer->binary.fd = -1;
	return binary;
}

bool newcomers_lend(Newcomers *newcomers, const struct module_id *module,
		    const struct file_test *test, struct binary *binary)
{
	const struct newcomer *newcomer = newcomers_find(newcomers, module);
	if (!newcomer || newcomer->binary.fd < 0 ||
	    !test->passes(test->context, newcomer->binary.fd))
		return false;
	*binary = newcomer->binary;
	binary->fd = fcntl(binary->fd, F_DUPFD_CLOEXEC, 0);
	return binary->fd >= 0;
}

bool newcomers_sweep(Newcomers *newcomers)
{
	int64_t oldest_us = g_get_monotonic_time() - HOLD_US;
	const struct newcomer *oldest;
	while ((oldest = g_queue_peek_head(&newcomers->by_age)) && oldest->time_us < oldest_us)
		drop_oldest(newcomers);
	return oldest;
}
