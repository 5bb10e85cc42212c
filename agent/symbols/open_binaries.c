#include "agent/symbols/open_binaries.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "agent/host/host_clock.h"
#include "shared/files.h"
#include "shared/units.h"

#define HOLD_NS (2 * NS_PER_SECOND)

enum {
	OPEN_BINARIES_MAX = 4096
};

struct open_binary {
	struct module_id module;
	/* Also one that was not found, so that it is not sought at each exec. */
	struct binary binary;
	uint64_t time;
};

struct open_binaries {
	FileIdCache *id_cache;
	GHashTable *held; /* struct open_binary, as a set by module */
	GQueue by_age;    /* the same, the oldest first */
	unsigned capacity;
};

static void open_binary_free(void *data)
{
	struct open_binary *open_binary = data;
	fd_close(open_binary->binary.fd);
	g_free(open_binary);
}

OpenBinaries *open_binaries_new(FileIdCache *id_cache)
{
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	OpenBinaries *open_binaries = g_new(OpenBinaries, 1);
	*open_binaries = (OpenBinaries){
		.id_cache = id_cache,
		.held = g_hash_table_new_full(module_id_hash, module_id_equal, open_binary_free,
					      NULL),
		.capacity = CLAMP(limit.rlim_cur / 16, 1, OPEN_BINARIES_MAX),
	};
	return open_binaries;
}

void open_binaries_free(OpenBinaries *open_binaries)
{
	g_queue_clear(&open_binaries->by_age);
	g_hash_table_unref(open_binaries->held);
	g_free(open_binaries);
}

static struct open_binary *open_binaries_find(OpenBinaries *open_binaries,
					      const struct module_id *module)
{
	return g_hash_table_lookup(open_binaries->held, module);
}

static void drop_oldest(OpenBinaries *open_binaries)
{
	g_hash_table_remove(open_binaries->held, g_queue_pop_head(&open_binaries->by_age));
}

void open_binaries_add(OpenBinaries *open_binaries, const struct mmap_record *mmap, bool untrusted)
{
	if (open_binaries_find(open_binaries, &mmap->module))
		return;
	if (open_binaries->by_age.length >= open_binaries->capacity)
		drop_oldest(open_binaries);
	struct open_binary *open_binary = g_new(struct open_binary, 1);
	*open_binary = (struct open_binary){ .module = mmap->module, .time = host_clock_now() };
	struct binary_lookup lookup = { mmap->pid, mmap->start, mmap->start + mmap->size,
					mmap->path, .untrusted = untrusted };
	struct wanted_module wanted = { &mmap->module, open_binaries->id_cache };
	binary_find(&lookup, &(struct file_test){ file_holds_module, &wanted },
		    &open_binary->binary);
	g_hash_table_add(open_binaries->held, open_binary);
	g_queue_push_tail(&open_binaries->by_age, open_binary);
}

bool open_binaries_missed(OpenBinaries *open_binaries, const struct module_id *module)
{
	const struct open_binary *open_binary = open_binaries_find(open_binaries, module);
	return open_binary && open_binary->binary.fd < 0;
}

struct binary open_binaries_take(OpenBinaries *open_binaries, const struct module_id *module)
{
	struct open_binary *open_binary = open_binaries_find(open_binaries, module);
	if (!open_binary)
		return (struct binary){ .fd = -1 };
	struct binary binary = open_binary->binary;
	open_binary->binary.fd = -1;
	return binary;
}

bool open_binaries_dup(OpenBinaries *open_binaries, const struct module_id *module,
		       const struct file_test *test, struct binary *binary)
{
	const struct open_binary *open_binary = open_binaries_find(open_binaries, module);
	if (!open_binary || open_binary->binary.fd < 0 ||
	    !test->passes(test->context, open_binary->binary.fd))
		return false;
	*binary = open_binary->binary;
	binary->fd = fcntl(binary->fd, F_DUPFD_CLOEXEC, 0);
	return binary->fd >= 0;
}

bool open_binaries_close_old(OpenBinaries *open_binaries, uint64_t time)
{
	const struct open_binary *oldest;
	while ((oldest = g_queue_peek_head(&open_binaries->by_age)) &&
	       oldest->time + HOLD_NS < time)
		drop_oldest(open_binaries);
	return oldest;
}
