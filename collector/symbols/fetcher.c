#include "collector/symbols/fetcher.h"

#include <elfutils/debuginfod.h>
#include <errno.h>
#include <glib/gstdio.h>
#include <stdlib.h>

#include "shared/files.h"
#include "shared/log.h"

#define ASK_AGAIN_US (10 * G_TIME_SPAN_MINUTE)
/* Queries wait for downloads during the first WAIT_US of each WAIT_PERIOD_US in which they ask. */
#define WAIT_US (3 * G_TIME_SPAN_SECOND)
#define WAIT_PERIOD_US (30 * G_TIME_SPAN_SECOND)
/* A download that is slower for this long ends. A server may first have to unpack a package. */
#define STALL_US (90 * G_TIME_SPAN_SECOND)
#define STALL_BYTES (90 << 10)

enum {
	LOOKUPS_MAX = 65536,
	DOWNLOADS_AT_ONCE = 4,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(debuginfod_client, debuginfod_end)

struct lookup {
	char key[2 * MODULE_HEX_SIZE];
	struct module_id file, module;
	int64_t answered_us; /* 0 while it is open */
};

struct fetcher {
	struct fetcher_options options;
	char *cache; /* libdebuginfod's */
	GThreadPool *pool;
	int stopping; /* atomic */

	GMutex lock;
	GCond answered;
	GHashTable *lookups;     /* by key */
	GHashTable *downloading; /* build-ids in hex */
	int64_t period_start_us;
};

/*
 * libdebuginfod asks all servers in its variable at once, which would tell a public server the
 * build-ids that a private one before it has. So the variable names one server at a time. setenv()
 * is unsafe among threads, and the value is overwritten in a string that putenv() was given.
 */
static struct {
	char **urls;
	char *entry; /* NAME=URL, with room for any of urls */
	GMutex lock;
	GCond released;
	unsigned current, holders; /* the URL in entry, and the downloads that may yet read it */
} servers;

#define URLS_PREFIX DEBUGINFOD_URLS_ENV_VAR "="

struct download {
	Fetcher *fetcher;
	bool holds_server;
	const char *directory; /* where libdebuginfod writes it */
	Reservation *reservation;
	int64_t progress_us;    /* when it last had grown by STALL_BYTES, */
	uint64_t progress_size; /* and to which size */
	struct error *err;      /* why it was cancelled */
};

void fetcher_configure(const char *const *urls, const char *data_directory)
{
	g_auto(GStrv) names = g_listenv();
	for (char **name = names; *name; name++) {
		if (g_str_has_prefix(*name, "DEBUGINFOD_"))
			g_unsetenv(*name);
	}
	g_autofree char *all = g_strjoinv("", (char **)urls);
	g_autofree char *cache =
		g_build_filename(data_directory, SCRATCH_PREFIX "debuginfod", NULL);
	servers.urls = g_strdupv((char **)urls);
	servers.entry = g_strconcat(URLS_PREFIX, all, NULL);
	servers.entry[strlen(URLS_PREFIX) + strlen(urls[0])] = '\0';
	putenv(servers.entry);
	g_setenv(DEBUGINFOD_CACHE_PATH_ENV_VAR, cache, true);
	/* Its timeout would end any download below 100 KiB/s. Its retries append to one file. */
	g_setenv(DEBUGINFOD_TIMEOUT_ENV_VAR, "0", true);
	g_setenv(DEBUGINFOD_RETRY_LIMIT_ENV_VAR, "0", true);
}

static void hold_server(struct download *download, unsigned server)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&servers.lock);

	while (servers.holders && servers.current != server)
		g_cond_wait(&servers.released, &servers.lock);
	if (servers.current != server)
		g_stpcpy(servers.entry + strlen(URLS_PREFIX), servers.urls[server]);
	servers.current = server;
	servers.holders++;
	download->holds_server = true;
}

static void release_server(struct download *download)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&servers.lock);

	if (download->holds_server && --servers.holders == 0)
		g_cond_broadcast(&servers.released);
	download->holds_server = false;
}

static uint64_t size_of_files(const char *path)
{
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	uint64_t size = 0;
	for (const char *name; directory && (name = g_dir_read_name(directory));) {
		g_autofree char *file = g_build_filename(path, name, NULL);
		GStatBuf status;
		if (g_stat(file, &status) == 0)
			size += status.st_size;
	}
	return size;
}

/* libdebuginfod counts the bytes before decompression, so the file on disk is measured as well. */
static struct error *check_download(struct download *download, long received, long announced)
{
	if (g_atomic_int_get(&download->fetcher->stopping))
		return error_new(ERROR_NOT_FOUND, "the collector is stopping");
	uint64_t size = size_of_files(download->directory);
	if (MAX(size, (uint64_t)MAX(received, announced)) > download->fetcher->options.max_size)
		return error_new(ERROR_LIMIT, "it is larger than a symbol file may be");

	int64_t now_us = g_get_monotonic_time();
	if (size >= download->progress_size + STALL_BYTES) {
		download->progress_size = size;
		download->progress_us = now_us;
	} else if (now_us - download->progress_us >= STALL_US) {
		return error_new(ERROR_UNAVAILABLE, "the download has stalled");
	}
	return size ? reservation_grow(download->reservation, size, now_us + SPACE_WAIT_US) : NULL;
}

/* libdebuginfod calls it after each read from the network, and at least once a second. */
static int on_progress(debuginfod_client *client, long received, long announced)
{
	struct download *download = debuginfod_get_user_data(client);
	/* The server has begun to answer, so the library is done with the variable. */
	if (debuginfod_get_url(client))
		release_server(download);
	download->err = download->err ?: check_download(download, received, announced);
	return download->err != NULL;
}

/* ERROR_NOT_FOUND if the server lacks the file. libdebuginfod takes most HTTP errors for that. */
static struct error *fetch(Fetcher *fetcher, unsigned server, const struct lookup *lookup,
			   const char *hex)
{
	g_autoptr(debuginfod_client) client = debuginfod_begin();
	if (!client)
		return error_new(ERROR_FAILED, "libdebuginfod does not start");
	g_auto(Reservation) reservation = { fetcher->options.store, SPACE_SYMBOLS };
	g_autofree char *directory = g_build_filename(fetcher->cache, hex, NULL);
	struct download download = { .fetcher = fetcher,
				     .directory = directory,
				     .reservation = &reservation };
	debuginfod_set_user_data(client, &download);
	debuginfod_set_progressfn(client, on_progress);
	/* The default names the host's distribution and machine. */
	debuginfod_add_http_header(client, "User-Agent: perfleet-collector/" PERFLEET_VERSION);

	hold_server(&download, server);
	download.progress_us = g_get_monotonic_time();
	g_auto(Fd) fd = debuginfod_find_debuginfo(client, (const unsigned char *)hex, 0, NULL);
	release_server(&download);
	/* The cache keeps nothing: neither a second copy of the file, nor the memory of a miss. */
	directory_remove_tree(directory);
	TRY(download.err);
	if (fd < 0)
		return error_new(fd == -ENOENT ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE, "%s",
				 g_strerror(-fd));
	return fetcher->options.keep(fetcher->options.context, &lookup->module, fd, &reservation);
}

static void run_lookup(void *task, void *context)
{
	Fetcher *fetcher = context;
	struct lookup *lookup = task;
	char hex[MODULE_HEX_SIZE];
	module_id_hex(&lookup->file, hex);

	/* Modules can share a dwz file, and two downloads of it would share one directory. */
	g_mutex_lock(&fetcher->lock);
	while (g_hash_table_contains(fetcher->downloading, hex))
		g_cond_wait(&fetcher->answered, &fetcher->lock);
	g_hash_table_add(fetcher->downloading, hex);
	g_mutex_unlock(&fetcher->lock);

	for (unsigned i = 0; servers.urls[i] && !g_atomic_int_get(&fetcher->stopping); i++) {
		g_autoptr(Error) err = fetch(fetcher, i, lookup, hex);
		if (!err)
			break;
		/* By its number, since a URL may hold a password. */
		if (err->code != ERROR_NOT_FOUND)
			log_warning("fetching %s from debuginfod server %u: %s", hex, i + 1,
				    err->message);
	}

	g_mutex_lock(&fetcher->lock);
	g_hash_table_remove(fetcher->downloading, hex);
	lookup->answered_us = g_get_monotonic_time();
	g_cond_broadcast(&fetcher->answered);
	g_mutex_unlock(&fetcher->lock);
}

Fetcher *fetcher_new(const struct fetcher_options *options)
{
	Fetcher *fetcher = g_new0(Fetcher, 1);
	fetcher->options = *options;
	fetcher->cache = g_strdup(g_getenv(DEBUGINFOD_CACHE_PATH_ENV_VAR));
	fetcher->downloading = g_hash_table_new(g_str_hash, g_str_equal);
	g_mutex_init(&fetcher->lock);
	g_cond_init(&fetcher->answered);
	fetcher->lookups = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	fetcher->period_start_us = g_get_monotonic_time() - WAIT_PERIOD_US;
	fetcher->pool = g_thread_pool_new(run_lookup, fetcher, DOWNLOADS_AT_ONCE, TRUE, NULL);
	return fetcher;
}

void fetcher_free(Fetcher *fetcher)
{
	g_atomic_int_set(&fetcher->stopping, true);
	g_thread_pool_free(fetcher->pool, TRUE, TRUE);
	g_hash_table_unref(fetcher->lookups);
	g_hash_table_unref(fetcher->downloading);
	g_cond_clear(&fetcher->answered);
	g_mutex_clear(&fetcher->lock);
	directory_remove_tree(fetcher->cache);
	g_free(fetcher->cache);
	g_free(fetcher);
}

static gboolean lookup_is_old(void *key, void *value, void *now_us)
{
	const struct lookup *lookup = value;
	return lookup->answered_us && *(int64_t *)now_us - lookup->answered_us >= ASK_AGAIN_US;
}

static bool lookup_is_open(const Fetcher *fetcher, const char *key)
{
	const struct lookup *lookup = g_hash_table_lookup(fetcher->lookups, key);
	return lookup && !lookup->answered_us;
}

static void start_lookup(Fetcher *fetcher, const struct lookup *asked, int64_t now_us)
{
	struct lookup *lookup = g_hash_table_lookup(fetcher->lookups, asked->key);
	if (lookup && !lookup_is_old(NULL, lookup, &now_us))
		return;
	if (now_us - fetcher->period_start_us >= WAIT_PERIOD_US) {
		fetcher->period_start_us = now_us;
		g_hash_table_foreach_remove(fetcher->lookups, lookup_is_old, &now_us);
	}
	if (g_hash_table_size(fetcher->lookups) >= LOOKUPS_MAX)
		return;
	lookup = g_memdup2(asked, sizeof(*asked));
	g_hash_table_replace(fetcher->lookups, lookup->key, lookup);
	g_thread_pool_push(fetcher->pool, lookup, NULL);
}

bool fetcher_ask(Fetcher *fetcher, const struct module_id *file, const struct module_id *module)
{
	struct lookup asked = { .file = *file, .module = *module };
	char hex[2][MODULE_HEX_SIZE];
	g_snprintf(asked.key, sizeof(asked.key), "%s %s", module_id_hex(file, hex[0]),
		   module_id_hex(module, hex[1]));
	g_mutex_lock(&fetcher->lock);
	start_lookup(fetcher, &asked, g_get_monotonic_time());
	bool waited = false;
	while (lookup_is_open(fetcher, asked.key) &&
	       g_cond_wait_until(&fetcher->answered, &fetcher->lock,
				 fetcher->period_start_us + WAIT_US))
		waited = true;
	g_mutex_unlock(&fetcher->lock);
	return waited;
}
