#include "agent/symbols/newcomers.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "shared/files.h"

#define HOLD_US (2 * G_TIME_SPAN_SECOND)

enum {
	NEWCOMERS_MAX = 128
};

struct newcomer {
	struct module_id module;
	struct binary
		binary; /* also one that was not found, so that it is not sought at each exec */
	int64_t time_us;
};

struct newcomers {
	Identities *identities;
	GArray *held; /* struct newcomer, the oldest first */
	unsigned room;
};

static void newcomer_clear(void *data)
{
	fd_close(((struct newcomer *)data)->binary.fd);
}

Newcomers *newcomers_new(Identities *identities)
{
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	Newcomers *newcomers = g_new(Newcomers, 1);
	*newcomers = (Newcomers){ identities, g_array_new(FALSE, FALSE, sizeof(struct newcomer)),
				  MIN(limit.rlim_cur / 16, NEWCOMERS_MAX) };
	g_array_set_clear_func(newcomers->held, newcomer_clear);
	return newcomers;
}

void newcomers_free(Newcomers *newcomers)
{
	g_array_unref(newcomers->held);
	g_free(newcomers);
}

static struct newcomer *newcomers_find(Newcomers *newcomers, const struct module_id *module)
{
	for (guint i = 0; i < newcomers->held->len; i++) {
		struct newcomer *newcomer = &g_array_index(newcomers->held, struct newcomer, i);
		if (memcmp(&newcomer->module, module, sizeof(*module)) == 0)
			return newcomer;
	}
	return NULL;
}

void newcomers_add(Newcomers *newcomers, const struct mmap_record *mmap, bool suspect)
{
	if (newcomers->held->len >= newcomers->room || newcomers_find(newcomers, &mmap->module))
		return;
	struct newcomer newcomer = { .module = mmap->module, .time_us = g_get_monotonic_time() };
	struct sighting sighting = { mmap->pid, mmap->start, mmap->start + mmap->size, mmap->path,
				     .suspect = suspect };
	struct wanted_module wanted = { &mmap->module, newcomers->identities };
	binary_find(&sighting, &(struct file_test){ file_holds_module, &wanted }, &newcomer.binary);
	g_array_append_val(newcomers->held, newcomer);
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
	GArray *held = newcomers->held;
	while (held->len && g_array_index(held, struct newcomer, 0).time_us < oldest_us)
		g_array_remove_index(held, 0);
	return held->len;
}
