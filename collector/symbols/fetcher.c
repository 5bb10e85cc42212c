#include "collector/symbols/fetcher.h"

#include <curl/curl.h>

#include "shared/files.h"
#include "shared/log.h"

#define ASK_AGAIN_US (10 * G_TIME_SPAN_MINUTE)
/* Queries wait for downloads during the first WAIT_US of each WAIT_PERIOD_US in which they ask. */
#define WAIT_US (3 * G_TIME_SPAN_SECOND)
#define WAIT_PERIOD_US (30 * G_TIME_SPAN_SECOND)

enum {
	QUESTIONS_MAX = 65536,
	DOWNLOADS_AT_ONCE = 4,
	CONNECT_SECONDS = 10,
	STALL_SECONDS = 90, /* a server may first have to unpack a large package */
	REDIRECTS_MAX = 5,
	HTTP_OK = 200,
	HTTP_NOT_FOUND = 404,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURL, curl_easy_cleanup)

struct question {
	char key[2 * MODULE_HEX_SIZE];
	struct module_id file, module;
	int64_t answered_us; /* 0 while it is open */
};

struct fetcher {
	struct fetcher_options options;
	GStrv servers;
	char *scratch;
	GThreadPool *pool;
	int stopping; /* atomic */

	GMutex lock;
	GCond answered;
	GHashTable *questions; /* by key */
	int64_t period_start_us;
};

struct download {
	Fetcher *fetcher;
	int fd;
	Reservation *room;
	uint64_t size;
	struct error *err;
};

static size_t download_write(char *data, size_t item_size, size_t size, void *context)
{
	struct download *download = context;
	download->size += size;
	if (download->size > download->fetcher->options.max_size)
		download->err = error_new(ERROR_LIMIT, "it is larger than a symbol file may be");
	else
		download->err = reservation_grow(download->room, download->size,
						 g_get_monotonic_time() + ROOM_WAIT_US)
					?: fd_write_all(download->fd,
							(struct span){ (uint8_t *)data, size },
							"a download");
	return download->err ? 0 : size;
}

static int download_is_cancelled(void *context, curl_off_t total, curl_off_t done,
				 curl_off_t upload_total, curl_off_t uploaded)
{
	Fetcher *fetcher = context;
	return g_atomic_int_get(&fetcher->stopping);
}

/* ERROR_NOT_FOUND if the server does not have the file. */
static struct error *download_run(Fetcher *fetcher, const char *url, int fd, Reservation *room)
{
	g_autoptr(CURL) curl = curl_easy_init();
	if (!curl)
		return error_new(ERROR_FAILED, "libcurl does not start");
	struct download download = { fetcher, fd, room };
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
	curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
	curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)REDIRECTS_MAX);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "perfleet-collector/" PERFLEET_VERSION);
	curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, download_write);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, &download);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, download_is_cancelled);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, fetcher);

	CURLcode code = curl_easy_perform(curl);
	TRY(download.err);
	long status = 0;
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	if (status == HTTP_NOT_FOUND || code == CURLE_ABORTED_BY_CALLBACK)
		return error_new(ERROR_NOT_FOUND, "no such file");
	if (status && status != HTTP_OK)
		return error_new(ERROR_UNAVAILABLE, "it answers with status %ld", status);
	return code == CURLE_OK ? NULL
				: error_new(ERROR_UNAVAILABLE, "%s", curl_easy_strerror(code));
}

static struct error *fetch_from(Fetcher *fetcher, const char *server,
				const struct question *question)
{
	char hex[MODULE_HEX_SIZE];
	g_auto(Reservation) room = { fetcher->options.store, ROOM_SYMBOLS };
	g_auto(Fd) fd = -1;
	TRY(file_create_scratch(fetcher->scratch, &fd));
	g_autofree char *url = g_build_path("/", server, "buildid",
					    module_id_hex(&question->file, hex), "debuginfo", NULL);
	TRY(download_run(fetcher, url, fd, &room));
	return fetcher->options.keep(fetcher->options.context, &question->module, fd, &room);
}

static void fetcher_answer(void *task, void *context)
{
	Fetcher *fetcher = context;
	struct question *question = task;
	char hex[MODULE_HEX_SIZE];
	for (unsigned i = 0; fetcher->servers[i] && !g_atomic_int_get(&fetcher->stopping); i++) {
		g_autoptr(Error) err = fetch_from(fetcher, fetcher->servers[i], question);
		if (!err)
			break;
		/* By its number, since a URL may hold a password. */
		if (err->code != ERROR_NOT_FOUND)
			log_warning("fetching %s from debuginfod server %u: %s",
				    module_id_hex(&question->file, hex), i + 1, err->message);
	}
	g_mutex_lock(&fetcher->lock);
	question->answered_us = g_get_monotonic_time();
	g_cond_broadcast(&fetcher->answered);
	g_mutex_unlock(&fetcher->lock);
}

Fetcher *fetcher_new(const struct fetcher_options *options)
{
	curl_global_init(CURL_GLOBAL_DEFAULT);
	Fetcher *fetcher = g_new0(Fetcher, 1);
	fetcher->options = *options;
	fetcher->servers = g_strdupv((char **)options->servers);
	fetcher->scratch = g_strdup(options->scratch);
	g_mutex_init(&fetcher->lock);
	g_cond_init(&fetcher->answered);
	fetcher->questions = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	fetcher->period_start_us = g_get_monotonic_time() - WAIT_PERIOD_US;
	fetcher->pool = g_thread_pool_new(fetcher_answer, fetcher, DOWNLOADS_AT_ONCE, TRUE, NULL);
	return fetcher;
}

void fetcher_free(Fetcher *fetcher)
{
	g_atomic_int_set(&fetcher->stopping, true);
	g_thread_pool_free(fetcher->pool, TRUE, TRUE);
	g_hash_table_unref(fetcher->questions);
	g_cond_clear(&fetcher->answered);
	g_mutex_clear(&fetcher->lock);
	g_strfreev(fetcher->servers);
	g_free(fetcher->scratch);
	g_free(fetcher);
	curl_global_cleanup();
}

static gboolean question_is_old(void *key, void *value, void *now_us)
{
	const struct question *question = value;
	return question->answered_us && *(int64_t *)now_us - question->answered_us >= ASK_AGAIN_US;
}

static bool fetcher_is_asking(const Fetcher *fetcher, const char *key)
{
	const struct question *question = g_hash_table_lookup(fetcher->questions, key);
	return question && !question->answered_us;
}

static void fetcher_put_question(Fetcher *fetcher, const struct question *asked, int64_t now_us)
{
	struct question *question = g_hash_table_lookup(fetcher->questions, asked->key);
	if (question && !question_is_old(NULL, question, &now_us))
		return;
	if (now_us - fetcher->period_start_us >= WAIT_PERIOD_US) {
		fetcher->period_start_us = now_us;
		g_hash_table_foreach_remove(fetcher->questions, question_is_old, &now_us);
	}
	if (g_hash_table_size(fetcher->questions) >= QUESTIONS_MAX)
		return;
	question = g_memdup2(asked, sizeof(*asked));
	g_hash_table_replace(fetcher->questions, question->key, question);
	g_thread_pool_push(fetcher->pool, question, NULL);
}

bool fetcher_ask(Fetcher *fetcher, const struct module_id *file, const struct module_id *module)
{
	struct question asked = { .file = *file, .module = *module };
	char hex[2][MODULE_HEX_SIZE];
	g_snprintf(asked.key, sizeof(asked.key), "%s %s", module_id_hex(file, hex[0]),
		   module_id_hex(module, hex[1]));
	g_mutex_lock(&fetcher->lock);
	fetcher_put_question(fetcher, &asked, g_get_monotonic_time());
	bool waited = false;
	while (fetcher_is_asking(fetcher, asked.key) &&
	       g_cond_wait_until(&fetcher->answered, &fetcher->lock,
				 fetcher->period_start_us + WAIT_US))
		waited = true;
	g_mutex_unlock(&fetcher->lock);
	return waited;
}
