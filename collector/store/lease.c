#include "collector/store/lease.h"

#include <inttypes.h>

#include "collector/catalog/leases.h"
#include "shared/periodic.h"

/* A silent collector may be cut off, and still be serving a download. */
#define LEASE_LASTS_NS (300 * NS_PER_SECOND)

enum {
	RENEWAL_US = 2 * G_USEC_PER_SEC,
	SILENCE_US = LEASE_SILENCE_NS / 1000,
};

struct lease {
	Catalog *catalog;
	int64_t id;
	Periodic *thread;

	GMutex renewing; /* taken before mutex; guards these two */
	int64_t renewed_us, connected_since_us;

	GMutex mutex;    /* guards the rest */
	int64_t epoch;   /* one that the catalog has reached */
	GArray *readers; /* the epoch at which each began, oldest first */
};

static int64_t oldest_epoch_read(Lease *lease, int64_t epoch)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lease->mutex);

	lease->epoch = epoch;
	return lease->readers->len ? g_array_index(lease->readers, int64_t, 0) : epoch;
}

static struct error *write_row(Lease *lease, bool expire_others)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t epoch = 0;

	TRY(transaction_begin(lease->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(catalog_get_epoch(transaction, &epoch));

	int64_t now_ns = catalog_now(lease->catalog, NULL);
	TRY(catalog_renew_lease(transaction, lease->id, now_ns, oldest_epoch_read(lease, epoch)));
	if (expire_others)
		TRY(catalog_expire_leases(transaction, now_ns - LEASE_LASTS_NS));
	return transaction_commit(transaction);
}

/* After an outage of the catalog all leases look old, so the others get time to come back. */
struct error *lease_renew(Lease *lease)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lease->renewing);
	int64_t now_us = g_get_monotonic_time();

	if (!lease->renewed_us || now_us - lease->renewed_us > SILENCE_US)
		lease->connected_since_us = now_us;
	TRY(write_row(lease, now_us - lease->connected_since_us > SILENCE_US));
	lease->renewed_us = now_us;
	return NULL;
}

/* The catalog reports its own outages. */
static int64_t renew(void *lease)
{
	error_free(lease_renew(lease));
	return RENEWAL_US;
}

static struct error *end_lease(Catalog *catalog, int64_t id)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(catalog_delete_lease(transaction, id));
	return transaction_commit(transaction);
}

static struct error *end_previous_lease(const Lease *lease, const char *path)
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
	if (path)
		TRY(end_previous_lease(lease, path));
	TRY(lease_renew(lease));
	periodic_start(&(struct periodic_options){ "lease", renew, lease, RENEWAL_US },
		       &lease->thread);
	*out = g_steal_pointer(&lease);
	return NULL;
}

void lease_free(Lease *lease)
{
	if (!lease)
		return;
	if (lease->thread) {
		periodic_free(lease->thread);
		/* Should this fail, the lease runs out. */
		error_free(end_lease(lease->catalog, lease->id));
	}
	g_array_unref(lease->readers);
	g_mutex_clear(&lease->renewing);
	g_mutex_clear(&lease->mutex);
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

void lease_end_reading(Lease *lease, int64_t epoch)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&lease->mutex);
	unsigned index = 0;

	while (g_array_index(lease->readers, int64_t, index) != epoch)
		index++;
	g_array_remove_index(lease->readers, index);
}
