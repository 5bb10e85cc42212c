#include "agent/delivery/upload_lease.h"

#include "shared/periodic.h"
#include "shared/protocol.h"

#define RENEWAL_US (UPLOAD_LEASE_SECONDS * G_TIME_SPAN_SECOND / 4)
#define PREPARATION_US (30 * G_TIME_SPAN_SECOND)

enum {
	PROGRESS_BYTES = 64 << 10, /* fewer between two renewals are a stall */
	/* After its last byte a file still has to cross the buffers, and to be stored. */
	STORED_BYTES_PER_SECOND = 4 << 20,
};

struct upload_lease {
	char *module, *path;
	Client *client;   /* the upload's */
	Client *renewer;  /* the thread's */
	Periodic *thread; /* NULL if the collector keeps no leases */

	GMutex lock;
	int64_t renew_until;
	uint64_t first_byte, seen_bytes; /* as client_bytes_sent() counts */
};

/* A proxy may pass uploads and not this route. The agent then uploads without a lease. */
static bool lacks_leases(const struct reply *reply)
{
	return reply->status == 403 || reply->status == 404 || reply->status == 405;
}

static struct error *ask(const UploadLease *lease, Client *client, struct reply *reply)
{
	TRY(client_call(client, &(struct call){ .method = "POST", .path = lease->path }, reply));
	const char *module = json_string_value(json_object_get(reply->json, "module"));
	if (lacks_leases(reply) || (reply->status == 200 && g_strcmp0(module, lease->module) == 0))
		return NULL;
	return client_reject(client, reply);
}

static bool makes_progress(UploadLease *lease)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lease->lock);
	uint64_t bytes = client_bytes_sent(lease->client);
	int64_t now = g_get_monotonic_time();

	if (bytes - lease->seen_bytes >= PROGRESS_BYTES)
		lease->renew_until = now + (int64_t)(bytes - lease->first_byte) *
						   G_TIME_SPAN_SECOND / STORED_BYTES_PER_SECOND;
	lease->seen_bytes = bytes;
	return now <= lease->renew_until;
}

/* A renewal that fails or comes late costs at worst a second upload, so errors are ignored. */
static int64_t renew(void *context)
{
	UploadLease *lease = context;
	int64_t next_us = g_get_monotonic_time() + RENEWAL_US;
	g_auto(Reply) reply = { 0 };

	if (makes_progress(lease))
		error_free(ask(lease, lease->renewer, &reply));
	return next_us - g_get_monotonic_time();
}

static UploadLease *lease_new(Client *client, const struct upload_lease_request *request)
{
	UploadLease *lease = g_new(UploadLease, 1);

	*lease = (UploadLease){
		.module = g_strdup(request->module),
		.path = g_strdup_printf("symbols/%s/leases/%s%s", request->module, request->sender,
					request->for_dwarf ? "?dwarf=1" : ""),
		.client = client,
		.first_byte = client_bytes_sent(client),
		.seen_bytes = client_bytes_sent(client),
	};
	g_mutex_init(&lease->lock);
	return lease;
}

struct error *upload_lease_take(Client *client, const struct upload_lease_request *request,
				UploadLease **taken)
{
	g_autoptr(UploadLease) lease = lease_new(client, request);
	g_auto(Reply) reply = { 0 };

	TRY(ask(lease, client, &reply));
	if (!lacks_leases(&reply)) {
		if (!json_is_true(json_object_get(reply.json, "granted")))
			return NULL;
		lease->renew_until = g_get_monotonic_time() + PREPARATION_US;
		lease->renewer = client_new_beside(client);
		client_set_pace(lease->renewer, CLIENT_HURRIED);
		periodic_start(
			&(struct periodic_options){ "upload lease", renew, lease, RENEWAL_US },
			&lease->thread);
	}
	*taken = g_steal_pointer(&lease);
	return NULL;
}

void upload_lease_start_sending(UploadLease *lease)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lease->lock);

	lease->renew_until = 0;
}

static void give_back(UploadLease *lease)
{
	g_auto(Reply) reply = { 0 };

	periodic_stop(lease->thread);
	client_set_pace(lease->renewer, CLIENT_STOPPED);
	periodic_free(lease->thread);

	g_autofree char *path = g_strndup(lease->path, strcspn(lease->path, "?"));
	/* If this fails the lease runs out. */
	error_free(client_call(lease->client, &(struct call){ .method = "DELETE", .path = path },
			       &reply));
}

void upload_lease_release(UploadLease *lease)
{
	if (!lease)
		return;
	if (lease->thread)
		give_back(lease);
	client_free(lease->renewer);
	g_mutex_clear(&lease->lock);
	g_free(lease->module);
	g_free(lease->path);
	g_free(lease);
}
