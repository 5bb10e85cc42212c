#include "collector/store/postgres/watch.h"

#include <time.h>

#include "collector/clock/estimate.h"
#include "shared/log.h"
#include "shared/units.h"

enum {
	EXCHANGES_KEPT = 16,
	EXCHANGES_AT_ONCE = 3, /* the first wakes the server's process, and is slow */
	INTERVAL_US = G_USEC_PER_SEC,
	RETRY_US = G_USEC_PER_SEC / 5,
	TIMEOUT_US = 4 * G_USEC_PER_SEC,
	SERVER_TICK_NS = 1000,
};

struct postgres_watch {
	const char *url;
	PostgresConnection *connection; /* the thread's; may be NULL */
	GThread *thread;
	atomic_uint outages;

	GMutex mutex; /* guards the rest */
	GCond wake;
	bool stopping;
	struct clock_history history;
	struct error *failure;
};

static int64_t boot_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static struct error *take_time(void *context, const struct sql_value *row)
{
	struct clock_exchange *exchange = context;

	exchange->departed = row[0].integer * SERVER_TICK_NS;
	exchange->arrived = exchange->departed + SERVER_TICK_NS;
	return NULL;
}

static struct error *exchange_once(PostgresWatch *watch)
{
	struct clock_exchange exchange = { .sent = boot_time() };

	TRY(postgres_run(watch->connection,
			 "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)",
			 SQL_NO_ARGS, take_time, &exchange));
	exchange.answered = boot_time();
	g_mutex_lock(&watch->mutex);
	clock_history_add(&watch->history, &exchange, EXCHANGES_KEPT);
	g_mutex_unlock(&watch->mutex);
	return NULL;
}

static struct error *read_clock(PostgresWatch *watch)
{
	struct error *err = NULL;

	if (!watch->connection)
		TRY(postgres_connect(&(struct postgres_options){ watch->url, TIMEOUT_US },
				     &watch->connection));
	for (int i = 0; !err && i < EXCHANGES_AT_ONCE; i++)
		err = exchange_once(watch);
	if (err)
		g_clear_pointer(&watch->connection, postgres_close);
	return err;
}

/* Takes failure, and returns false when it is time to stop. */
static bool publish_and_rest(PostgresWatch *watch, struct error *failure)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&watch->mutex);
	int64_t deadline = g_get_monotonic_time() + (failure ? RETRY_US : INTERVAL_US);

	if (failure && !watch->failure) {
		log_warning("%s; trying again", failure->message);
		watch->outages++;
	} else if (!failure && watch->failure) {
		log_info("the catalog is back");
	}
	error_free(watch->failure);
	watch->failure = failure;
	while (!watch->stopping && g_cond_wait_until(&watch->wake, &watch->mutex, deadline))
		;
	return !watch->stopping;
}

static void *keep_watching(void *data)
{
	PostgresWatch *watch = data;
	struct error *failure = NULL;

	while (publish_and_rest(watch, failure)) {
		bool was_connected = watch->connection != NULL;

		failure = read_clock(watch);
		/* One lost connection is no outage. */
		if (failure && was_connected) {
			error_free(failure);
			failure = read_clock(watch);
		}
	}
	return NULL;
}

struct error *postgres_watch_start(const char *url, PostgresWatch **out)
{
	PostgresWatch *watch = g_new0(PostgresWatch, 1);

	watch->url = url;
	g_mutex_init(&watch->mutex);
	g_cond_init(&watch->wake);

	struct error *err = read_clock(watch);
	if (err) {
		postgres_watch_free(watch);
		return err;
	}
	watch->thread = g_thread_new("catalog", keep_watching, watch);
	*out = watch;
	return NULL;
}

void postgres_watch_free(PostgresWatch *watch)
{
	if (!watch)
		return;
	g_mutex_lock(&watch->mutex);
	watch->stopping = true;
	g_cond_signal(&watch->wake);
	g_mutex_unlock(&watch->mutex);
	g_clear_pointer(&watch->thread, g_thread_join);
	postgres_close(watch->connection);
	error_free(watch->failure);
	g_mutex_clear(&watch->mutex);
	g_cond_clear(&watch->wake);
	g_free(watch);
}

int64_t postgres_watch_now(PostgresWatch *watch, int64_t *error_ns)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&watch->mutex);
	int64_t boot_ns = boot_time();
	struct clock_estimate estimate = clock_estimate_at(&watch->history, boot_ns);

	*error_ns = estimate.error_ns;
	return boot_ns + estimate.offset_ns;
}

struct error *postgres_watch_check(PostgresWatch *watch)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&watch->mutex);

	return watch->failure ? error_new(ERROR_UNAVAILABLE, "%s", watch->failure->message) : NULL;
}

const atomic_uint *postgres_watch_outages(PostgresWatch *watch)
{
	return &watch->outages;
}
