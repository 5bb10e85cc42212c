#include "collector/catalog/postgres/heartbeat_private.h"

#include <time.h>

#include "shared/clock_estimate.h"
#include "shared/log.h"
#include "shared/periodic.h"
#include "shared/units.h"

enum {
	EXCHANGES_KEPT = 16,
	EXCHANGES_AT_ONCE = 3, /* the first wakes the server's process, and is slow */
	INTERVAL_US = G_USEC_PER_SEC,
	RETRY_US = G_USEC_PER_SEC / 5,
	TIMEOUT_US = 4 * G_USEC_PER_SEC,
	SERVER_TICK_NS = 1000,
};

struct postgres_heartbeat {
	const char *url;
	PostgresConnection *connection; /* the thread's; may be NULL */
	Periodic *thread;
	atomic_uint outages;

	GMutex mutex; /* guards the rest */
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

static struct error *exchange_once(PostgresHeartbeat *heartbeat)
{
	struct clock_exchange exchange = { .sent = boot_time() };

	TRY(postgres_run(heartbeat->connection,
			 "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)",
			 SQL_NO_ARGS, take_time, &exchange));
	exchange.answered = boot_time();
	g_mutex_lock(&heartbeat->mutex);
	clock_history_add(&heartbeat->history, &exchange, EXCHANGES_KEPT);
	g_mutex_unlock(&heartbeat->mutex);
	return NULL;
}

static struct error *read_clock(PostgresHeartbeat *heartbeat)
{
	struct error *err = NULL;

	if (!heartbeat->connection)
		TRY(postgres_connect(&(struct postgres_options){ heartbeat->url, TIMEOUT_US },
				     &heartbeat->connection));
	for (int i = 0; !err && i < EXCHANGES_AT_ONCE; i++)
		err = exchange_once(heartbeat);
	if (err)
		g_clear_pointer(&heartbeat->connection, postgres_close);
	return err;
}

/* Takes failure. */
static void set_failure(PostgresHeartbeat *heartbeat, struct error *failure)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&heartbeat->mutex);

	if (failure && !heartbeat->failure) {
		log_warning("%s; trying again", failure->message);
		heartbeat->outages++;
	} else if (!failure && heartbeat->failure) {
		log_info("the catalog is back");
	}
	error_free(heartbeat->failure);
	heartbeat->failure = failure;
}

static int64_t poll_server(void *data)
{
	PostgresHeartbeat *heartbeat = data;
	bool was_connected = heartbeat->connection != NULL;
	struct error *failure = read_clock(heartbeat);

	/* One lost connection is no outage. */
	if (failure && was_connected) {
		error_free(failure);
		failure = read_clock(heartbeat);
	}
	int64_t wait_us = failure ? RETRY_US : INTERVAL_US;
	set_failure(heartbeat, failure);
	return wait_us;
}

struct error *postgres_heartbeat_start(const char *url, PostgresHeartbeat **out)
{
	PostgresHeartbeat *heartbeat = g_new0(PostgresHeartbeat, 1);

	heartbeat->url = url;
	g_mutex_init(&heartbeat->mutex);

	struct error *err = read_clock(heartbeat);
	if (err) {
		postgres_heartbeat_free(heartbeat);
		return err;
	}
	periodic_start(&(struct periodic_options){ "catalog", poll_server, heartbeat, INTERVAL_US },
		       &heartbeat->thread);
	*out = heartbeat;
	return NULL;
}

void postgres_heartbeat_free(PostgresHeartbeat *heartbeat)
{
	if (!heartbeat)
		return;
	periodic_free(heartbeat->thread);
	postgres_close(heartbeat->connection);
	error_free(heartbeat->failure);
	g_mutex_clear(&heartbeat->mutex);
	g_free(heartbeat);
}

int64_t postgres_heartbeat_now(PostgresHeartbeat *heartbeat, int64_t *error_ns)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&heartbeat->mutex);
	int64_t boot_ns = boot_time();
	struct clock_estimate estimate = clock_estimate_at(&heartbeat->history, boot_ns);

	*error_ns = estimate.error_ns;
	return boot_ns + estimate.offset_ns;
}

struct error *postgres_heartbeat_check(PostgresHeartbeat *heartbeat)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&heartbeat->mutex);

	return heartbeat->failure ? error_new(ERROR_UNAVAILABLE, "%s", heartbeat->failure->message)
				  : NULL;
}

const atomic_uint *postgres_heartbeat_outages(PostgresHeartbeat *heartbeat)
{
	return &heartbeat->outages;
}
