#include "collector/objects/s3/renewal_private.h"

#include <curl/curl.h>

#include "collector/objects/s3/fetch_private.h"
#include "shared/log.h"
#include "shared/periodic.h"

#define LONGEST_WAIT_US G_TIME_SPAN_HOUR
#define FIRST_PAUSE_US (200 * G_TIME_SPAN_MILLISECOND)
#define LONGEST_PAUSE_US (30 * G_TIME_SPAN_SECOND)

/* Times are of the monotonic clock. */
struct renewal {
	struct fetch_options fetch;
	atomic_bool cancelled;
	Periodic *thread;

	GMutex lock;           /* guards the rest, and is never held during a request */
	struct s3_keys keys;   /* empty until the issuer first answers */
	int64_t expires_at_us; /* or LIFETIME_UNKNOWN */
	bool rejected;         /* the store has called these keys expired */
	char *failure;         /* of the last attempt, or NULL */
	uint64_t failures;
	int64_t attempted_at_us, due_at_us;
	int64_t pause_us; /* the least time between attempts, which grows while they do not help */
};

/* The collectors of a fleet start together, and should not ask together. */
static int64_t with_jitter(int64_t wait_us)
{
	return wait_us - (int64_t)((double)wait_us * g_random_double_range(0, 0.2));
}

/*
 * Half of the lifetime is left for retries. ECS and EC2 give the same keys again until shortly
 * before these expire, and halving finds that moment with few requests.
 */
static void schedule(Renewal *renewal, int64_t now_us)
{
	int64_t left_us = renewal->failure ? 0 : renewal->expires_at_us - now_us;
	bool rejected_soon =
		renewal->rejected && now_us - renewal->attempted_at_us < 2 * LONGEST_PAUSE_US;
	renewal->pause_us = left_us <= 0 || rejected_soon
				    ? CLAMP(2 * renewal->pause_us, FIRST_PAUSE_US, LONGEST_PAUSE_US)
				    : FIRST_PAUSE_US;
	renewal->rejected = false;
	renewal->attempted_at_us = now_us;
	renewal->due_at_us =
		now_us + with_jitter(CLAMP(left_us / 2, renewal->pause_us, LONGEST_WAIT_US));
}

static struct error *attempt(Renewal *renewal)
{
	g_auto(S3Keys) keys = { 0 };
	int64_t lifetime_us = 0;
	struct error *err = fetch_keys(&renewal->fetch, &keys, &lifetime_us);
	int64_t now_us = g_get_monotonic_time();

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&renewal->lock);
	if (!err) {
		if (renewal->failure || !renewal->keys.id)
			log_info("got S3 keys from %s", renewal->fetch.issuer->name);
		s3_keys_swap(&renewal->keys, &keys);
		renewal->expires_at_us =
			lifetime_us == LIFETIME_UNKNOWN ? LIFETIME_UNKNOWN : now_us + lifetime_us;
	}
	g_free(renewal->failure);
	renewal->failure = err ? g_strdup(err->message) : NULL;
	renewal->failures += err != NULL;
	schedule(renewal, now_us);
	return err;
}

static int64_t time_until_due(Renewal *renewal)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&renewal->lock);
	int64_t wait_us = renewal->due_at_us - g_get_monotonic_time();
	return MAX(wait_us, 0);
}

/* A wake-up that came during an attempt finds nothing due. */
static int64_t renew_if_due(void *data)
{
	Renewal *renewal = data;
	g_autoptr(Error) err = time_until_due(renewal) ? NULL : attempt(renewal);
	if (err && !renewal->cancelled)
		log_warning("%s; trying again", err->message);
	return time_until_due(renewal);
}

struct error *renewal_start(const Issuer *issuer, int64_t timeout_us, Renewal **out)
{
	curl_global_init(CURL_GLOBAL_DEFAULT);
	Renewal *renewal = g_new0(Renewal, 1);
	renewal->fetch = (struct fetch_options){ issuer, timeout_us, &renewal->cancelled };
	g_mutex_init(&renewal->lock);

	struct error *err = attempt(renewal);
	if (err && err->code != ERROR_UNAVAILABLE) {
		renewal_free(renewal);
		return err;
	}
	log_as_warning(err);
	periodic_start(&(struct periodic_options){ "s3-keys", renew_if_due, renewal },
		       &renewal->thread);
	*out = renewal;
	return NULL;
}

void renewal_free(Renewal *renewal)
{
	renewal->cancelled = true;
	periodic_free(renewal->thread);
	s3_keys_clear(&renewal->keys);
	g_free(renewal->failure);
	g_mutex_clear(&renewal->lock);
	g_free(renewal);
	curl_global_cleanup();
}

/*
 * Keys past their time are still given out, for the store to judge. A clock may be wrong, and AWS
 * extends an instance's keys while it cannot issue new ones.
 */
struct error *renewal_get_keys(Renewal *renewal, struct s3_keys *keys)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&renewal->lock);
	if (!renewal->keys.id)
		return error_new(ERROR_UNAVAILABLE, "%s", renewal->failure);
	*keys = s3_keys_copy(&renewal->keys);
	return NULL;
}

char *renewal_reject_keys(Renewal *renewal, const struct s3_keys *keys)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&renewal->lock);
	/* Other threads may still bring news of keys that have been replaced. */
	if (strcmp(keys->id, renewal->keys.id) == 0 &&
	    g_strcmp0(keys->token, renewal->keys.token) == 0) {
		renewal->rejected = true;
		renewal->due_at_us =
			MIN(renewal->due_at_us, renewal->attempted_at_us + renewal->pause_us);
		periodic_wake(renewal->thread);
	}
	return renewal->failure ? g_strdup(renewal->failure)
				: g_strdup_printf("%s has given no better keys",
						  renewal->fetch.issuer->name);
}

void renewal_get_stats(Renewal *renewal, struct objects_stats *stats)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&renewal->lock);
	int64_t left_us = renewal->expires_at_us - g_get_monotonic_time();
	stats->keys_expire = renewal->expires_at_us != LIFETIME_UNKNOWN;
	stats->keys_left_us = MAX(left_us, 0);
	stats->renewal_failures = renewal->failures;
}
