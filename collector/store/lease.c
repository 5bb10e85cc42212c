#include "collector/store/lease.h"

#include <inttypes.h>

/* A silent collector may be cut off, and still be serving a download. */
#define LEASE_LASTS_NS (300 * NS_PER_SECOND)

enum {
	RENEWAL_US = 2 * G_USEC_PER_SEC,
	SILENCE_US = LEASE_SILENCE_NS / 1000,
};

struct lease {
	Catalog *catalog;
	int64_t id;
	GThread *thread;

	GMutex renewing; /* taken before mutex; guards these two */
	int64_t renewed_us, in_touch_since_us;

	GMutex mutex; /* guards the rest */
	GCond wake;
	bool stopping;
	int64_t epoch;   /* one that the catalog has reached */
	GArray *readers; /* the epoch at which each began, oldest first */
};

static int64_t oldest_epoch_read(Lease *lease, int64_t epoch)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lease->mutex);

	lease->epoch = epoch;
	return lease->readers->len ? g_array_index(lease->readers, int64_t, 0) : epoch;
}

static struct error *write_row(Lease *lease, bool may_judge)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t epoch = 0;

	TRY(transaction_begin(lease->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(transaction_get(transaction, "SELECT epoch FROM removals", SQL_NO_ARGS, &epoch));

	int64_t now_ns = catalog_now(lease->catalog, NULL);
	TRY(transaction_run(transaction,
			    "INSERT INTO leases (id, renewed, epoch) VALUES ($1, $2, $3)"
			    " ON CONFLICT (id) DO UPDATE SET renewed = $2, epoch = $3",
			    SQL_ARGS(SQL_INT(lease->id), SQL_INT(now_ns),
				     SQL_INT(oldest_epoch_read(lease, epoch))),
			    NULL, NULL));
	if (may_judge)
		TRY(transaction_run(transaction, "DELETE FROM leases WHERE renewed < $1",
				    SQL_ARGS(SQL_INT(now_ns - LEASE_LASTS_NS)), NULL, NULL));
	return transaction_commit(transaction);
}

/* After an outage of the catalog all leases look old, so the others get time to come back. */
struct error *lease_renew(Lease *lease)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lease->renewing);
	int64_t now_us = g_get_monotonic_time();

	if (!lease->renewed_us || now_us - lease->renewed_us > SILENCE_US)
		lease->in_touch_since_us = now_us;
	TRY(write_row(lease, now_us - lease->in_touch_since_us > SILENCE_US));
	lease->renewed_us = now_us;
	return NULL;
}

static bool wait_for_turn(Lease *lease)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lease->mutex);
	int64_t deadline = g_get_monotonic_time() + RENEWAL_US;

	while (!lease->stopping && g_cond_wait_until(&lease->wake, &lease->mutex, deadline))
		;
	return !lease->stopping;
}

/* The catalog reports its own outages. */
static void *keep_renewing(void *lease)
{
	while (wait_for_turn(lease))
		error_free(lease_renew(lease));
	return NULL;
}

static struct error *end_lease(Catalog *catalog, int64_t id)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(transaction_run(transaction, "DELETE FROM leases WHERE id = $1", SQL_ARGS(SQL_INT(id)),
			    NULL, NULL));
	return transaction_commit(transaction);
}

static struct error *succeed_predecessor(const Lease *lease, const char *path)
{
	g_autofree char *own = g_strdup_printf("%" PRId64 "\n", lease->id);
	g_autofree char *earlier = NULL;

	if (g_file_get_contents(path, &earlier, NULL, NULL))
		TRY(end_lease(lease->catalog, g_ascii_strtoll(earlier, NULL, 10)));
	/* Without the file, as on a full disk, a killed collector's lease runs out instead. */
	g_file_set_contents_full(path, own, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL);
	return NULL;
}

struct error *lease_take(Catalog *catalog, const char *path, Lease **out)
{
	g_autoptr(Lease) lease = g_new0(Lease, 1);

	lease->catalog = catalog;
	lease->id = (int64_t)g_random_int() << 31 ^ g_random_int();
	lease->readers = g_array_new(false, false, sizeof(int64_t));
	g_mutex_init(&lease->renewing);
	g_mutex_init(&lease->mutex);
	g_cond_init(&lease->wake);
	if (path)
		TRY(succeed_predecessor(lease, path));
	TRY(lease_renew(lease));
	lease->thread = g_thread_new("lease", keep_renewing, lease);
	*out = g_steal_pointer(&lease);
	return NULL;
}

void lease_free(Lease *lease)
{
	if (!lease)
		return;
	if (lease->thread) {
		g_mutex_lock(&lease->mutex);
		lease->stopping = true;
		g_cond_signal(&lease->wake);
		g_mutex_unlock(&lease->mutex);
		g_thread_join(lease->thread);
		/* Should this fail, the lease runs out. */
		error_free(end_lease(lease->catalog, lease->id));
	}
	g_array_unref(lease->readers);
	g_mutex_clear(&lease->renewing);
	g_mutex_clear(&lease->mutex);
	g_cond_clear(&lease->wake);
	g_free(lease);
}

int64_t lease_id(const Lease *lease)
{
	return lease->id;
}

int64_t lease_begin_reading(Lease *lease)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lease->mutex);

	g_array_append_val(lease->readers, lease->epoch);
	return lease->epoch;
}

void lease_end_reading(Lease *lease, int64_t ticket)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lease->mutex);
	unsigned index = 0;

	while (g_array_index(lease->readers, int64_t, index) != ticket)
		index++;
	g_array_remove_index(lease->readers, index);
}
