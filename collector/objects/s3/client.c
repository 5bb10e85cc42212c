#include "collector/objects/s3/client_private.h"

#include <inttypes.h>

#include "collector/objects/s3/http_private.h"
#include "shared/log.h"
#include "shared/periodic.h"

enum {
	FIRST_PAUSE_US = 50 * 1000,
	LONGEST_PAUSE_US = 2 * G_USEC_PER_SEC,
	UNANSWERED_MAX = 3, /* a store that answers is tried until the time-out */
	PROBE_INTERVAL_US = 500 * 1000,
	FRESH_US = G_USEC_PER_SEC,
	NOTABLE_SKEW_US = 60 * G_USEC_PER_SEC,
};

struct s3_client {
	const S3Location *location;
	S3Credentials *credentials;
	S3Transport *transport;
	int64_t timeout_us;
	Periodic *prober; /* runs only during an outage */
	GMutex lock;
	char *outage; /* why the store counts as down, or NULL */
	int64_t answered_at_us;
	struct objects_stats stats;
};

enum attempt_status {
	ATTEMPT_DONE,    /* or failed for a cause on our side, or for a missing key */
	ATTEMPT_REFUSED, /* and would be again */
	ATTEMPT_BUSY,    /* the store answered and may do better, or keys are yet to come */
	ATTEMPT_UNANSWERED,
};

struct attempt {
	enum attempt_status status;
	struct error *err;
};

char *s3_listing_target(const char *prefix, unsigned max_keys, const S3Answer *previous)
{
	const GArray *listed = previous ? previous->objects : NULL;
	GString *target = g_string_new("?");
	/* A page can be empty and yet not the last, as among a versioned bucket's deleted keys. */
	if (listed && listed->len == 0) {
		g_string_append(target, "continuation-token=");
		g_string_append_uri_escaped(target, previous->next_token, NULL, false);
		g_string_append_c(target, '&');
	}
	g_string_append_printf(target, "list-type=2&max-keys=%u&prefix=", max_keys);
	g_string_append_uri_escaped(target, prefix, NULL, false);
	if (listed && listed->len) {
		g_string_append(target, "&start-after=");
		g_string_append_uri_escaped(
			target, g_array_index(listed, struct s3_listed, listed->len - 1).key, NULL,
			false);
	}
	return g_string_free(target, false);
}

static const char *advice_for(const char *code)
{
	static const char *const advice[][2] = {
		{ "AccessDenied", "the keys must be allowed to list, get, put and delete there" },
		{ "AuthorizationHeaderMalformed", "check AWS_REGION" },
		{ "ExpiredToken", "renew the session token" },
		{ "InvalidAccessKeyId", "check the access key id" },
		{ "InvalidToken", "check the session token" },
		{ "NoSuchBucket", "create the bucket first" },
		{ "PermanentRedirect", "check AWS_REGION and AWS_ENDPOINT_URL" },
		{ "RequestTimeTooSkewed", "this machine's clock is over 15 minutes off" },
		{ "SignatureDoesNotMatch", "check the secret access key" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(advice); i++)
		if (strcmp(code, advice[i][0]) == 0)
			return advice[i][1];
	return NULL;
}

static bool is_transient(long status, const char *code)
{
	static const char *const codes[] = { "InternalError",  "OperationAborted",
					     "RequestTimeout", "ServiceUnavailable",
					     "SlowDown",       NULL };
	return s3_http_is_transient(status) || g_strv_contains(codes, code);
}

static void follow_clock(const S3Client *client, int64_t offset_us)
{
	int64_t before_us = s3_transport_set_clock(client->transport, offset_us);
	if (ABS(offset_us - before_us) > NOTABLE_SKEW_US)
		log_warning("this machine's clock is %" PRId64 " s %s the object store's, so "
			    "requests now carry the store's time",
			    ABS(offset_us) / G_USEC_PER_SEC, offset_us > 0 ? "behind" : "ahead of");
}

/* Removes the cause of a refusal if it can. Then it returns what to tell should that not help. */
static char *try_remedy(const S3Client *client, const struct s3_keys *keys,
			const struct s3_reply *reply, const char *code)
{
	static const char *const stale_keys[] = { "ExpiredToken", "InvalidToken",
						  "TokenRefreshRequired", NULL };
	if (g_strv_contains(stale_keys, code))
		return s3_credentials_reject(client->credentials, keys);
	if (strcmp(code, "RequestTimeTooSkewed") != 0 || !reply->has_date)
		return NULL;
	follow_clock(client, reply->clock_offset_us);
	return g_strdup(advice_for(code));
}

static struct attempt classify_error(const S3Client *client, enum object_request kind,
				     const struct s3_keys *keys, const struct s3_reply *reply,
				     const char *code)
{
	/* A bare 404 may be a proxy's, and must not make an object count as lost. */
	if ((kind == OBJECT_GET || kind == OBJECT_DELETE) && reply->status == HTTP_NOT_FOUND &&
	    strcmp(code, "NoSuchKey") == 0)
		return (struct attempt){ ATTEMPT_DONE, error_new(ERROR_NOT_FOUND, "no such key") };

	g_autoptr(GString) text = g_string_new(NULL);
	g_string_printf(text, "it answers %ld%s%s", reply->status, *code ? " " : "", code);
	g_autofree char *remedy = try_remedy(client, keys, reply, code);
	if (remedy)
		g_string_append_printf(text, "; %s", remedy);
	else if (reply->bucket_region &&
		 strcmp(reply->bucket_region, client->location->region) != 0)
		g_string_append_printf(text, "; set AWS_REGION=%.32s", reply->bucket_region);
	else if (advice_for(code))
		g_string_append_printf(text, "; %s", advice_for(code));
	bool may_pass = remedy || is_transient(reply->status, code);
	return (struct attempt){ may_pass ? ATTEMPT_BUSY : ATTEMPT_REFUSED,
				 error_new(ERROR_UNAVAILABLE, "%s", text->str) };
}

static struct attempt not_s3(const char *what)
{
	return (struct attempt){ ATTEMPT_REFUSED,
				 error_new(ERROR_UNAVAILABLE,
					   "%s; is AWS_ENDPOINT_URL an S3 server?", what) };
}

static bool is_asked_range(const struct s3_request *request, const struct s3_reply *reply)
{
	return reply->has_range && reply->range_start == request->position &&
	       reply->object_size > request->position &&
	       reply->body->len == MIN(request->size, reply->object_size - request->position);
}

/* A range may be answered with the whole object, and that of an empty object with a 416. */
static bool take_object_bytes(const struct s3_request *request, struct s3_reply *reply)
{
	if (reply->status == HTTP_PARTIAL)
		return is_asked_range(request, reply);
	if (reply->status == HTTP_BAD_RANGE)
		g_byte_array_set_size(reply->body, 0);
	else if (reply->status != HTTP_OK || !reply->has_etag)
		return false;
	reply->object_size = reply->body->len;
	g_byte_array_remove_range(reply->body, 0, MIN(request->position, reply->body->len));
	g_byte_array_set_size(reply->body, MIN(request->size, reply->body->len));
	return true;
}

static struct attempt classify_reply(const S3Client *client, const struct s3_request *request,
				     const struct s3_keys *keys, struct s3_reply *reply,
				     S3Answer **listing)
{
	if (request->kind == OBJECT_GET && take_object_bytes(request, reply))
		return (struct attempt){ ATTEMPT_DONE };

	g_autoptr(S3Answer) answer = NULL;
	g_autoptr(Error) malformed = s3_answer_parse(span_of_array(reply->body), &answer);
	/* S3 may have sent its 200 before it knew that it would fail. */
	if (reply->status >= HTTP_REDIRECTS || (answer && answer->kind == S3_ANSWER_ERROR))
		return classify_error(client, request->kind, keys, reply,
				      answer && answer->code ? answer->code : "");
	if (request->kind == OBJECT_GET)
		return not_s3("its answer is not the range asked for");
	if (request->kind == OBJECT_PUT && !reply->has_etag)
		return not_s3("its answer to a PUT has no ETag");
	if (request->kind != OBJECT_LIST)
		return (struct attempt){ ATTEMPT_DONE };
	if (!answer || answer->kind != S3_ANSWER_LISTING)
		return not_s3(malformed ? malformed->message : "its answer is not a listing");
	if (listing)
		*listing = g_steal_pointer(&answer);
	return (struct attempt){ ATTEMPT_DONE };
}

static struct attempt attempt_once(S3Client *client, const struct s3_request *request,
				   struct s3_reply *reply, S3Answer **listing)
{
	g_auto(S3Keys) keys = { 0 };
	struct attempt attempt = { .err = s3_credentials_get(client->credentials, &keys) };
	if (attempt.err)
		return (struct attempt){ ATTEMPT_BUSY, attempt.err };
	attempt.err = s3_transport_send(client->transport, request, &keys, reply);
	if (!attempt.err)
		attempt = classify_reply(client, request, &keys, reply, listing);
	else if (attempt.err->code == ERROR_UNAVAILABLE)
		attempt.status = ATTEMPT_UNANSWERED;

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&client->lock);
	client->stats.requests[request->kind]++;
	client->stats.failures += attempt.status != ATTEMPT_DONE;
	if (attempt.err)
		return attempt;
	client->answered_at_us = g_get_monotonic_time();
	client->stats.sent_bytes += request->kind == OBJECT_PUT ? request->size : 0;
	client->stats.received_bytes += request->kind == OBJECT_GET ? reply->body->len : 0;
	return attempt;
}

static struct error *current_outage(S3Client *client)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&client->lock);
	return client->outage ? error_new(ERROR_UNAVAILABLE, "%s", client->outage) : NULL;
}

/* cause is NULL when the store is back. */
static void set_outage(S3Client *client, const struct error *cause)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&client->lock);
	if (cause && !client->outage)
		log_warning("the object store %s is down: %s", client->location->name,
			    cause->message);
	else if (!cause && client->outage)
		log_info("the object store %s is back", client->location->name);
	g_free(client->outage);
	client->outage = cause ? g_strdup(cause->message) : NULL;
	if (cause)
		periodic_wake_within(client->prober, PROBE_INTERVAL_US);
}

static struct attempt attempt_with_retries(S3Client *client, const struct s3_request *request,
					   struct s3_reply *reply, S3Answer **listing)
{
	int64_t deadline_us = g_get_monotonic_time() + client->timeout_us;
	unsigned unanswered = 0;
	for (int32_t pause_us = FIRST_PAUSE_US;; pause_us = MIN(2 * pause_us, LONGEST_PAUSE_US)) {
		struct attempt attempt = attempt_once(client, request, reply, listing);
		int64_t wait_us =
			MAX(g_random_int_range(pause_us / 2, pause_us), reply->retry_after_us);
		unanswered += attempt.status == ATTEMPT_UNANSWERED;
		if (attempt.status < ATTEMPT_BUSY || unanswered == UNANSWERED_MAX ||
		    g_get_monotonic_time() + wait_us > deadline_us)
			return attempt;
		error_free(attempt.err);
		g_usleep(wait_us);
	}
}

static struct attempt probe(S3Client *client, bool with_retries)
{
	/* A policy may allow listing only under the prefix. An empty folder is quick to list. */
	g_autofree char *prefix = g_strconcat(client->location->prefix, "probe/", NULL);
	g_autofree char *target = s3_listing_target(prefix, 1, NULL);
	struct s3_request request = { .kind = OBJECT_LIST, .target = target };
	g_auto(S3Reply) reply = { 0 };
	struct error *err = s3_request_hash(&request);
	if (err)
		return (struct attempt){ ATTEMPT_REFUSED, err };
	return (with_retries ? attempt_with_retries : attempt_once)(client, &request, &reply, NULL);
}

/* If the store is still down, set_outage() schedules the next probe. */
static int64_t probe_again(void *data)
{
	S3Client *client = data;
	g_autoptr(Error) err = probe(client, false).err;
	set_outage(client, err);
	return PERIODIC_UNTIL_WOKEN;
}

static struct error *name_store(const S3Client *client, struct error *err)
{
	return err && err->code == ERROR_UNAVAILABLE
		       ? error_wrap(err, "the object store %s", client->location->name)
		       : err;
}

struct error *s3_client_open(const S3Location *location, S3Credentials *credentials,
			     int64_t timeout_us, S3Client **out)
{
	S3Client *client = g_new0(S3Client, 1);
	client->location = location;
	client->credentials = credentials;
	client->transport = s3_transport_new(location, timeout_us);
	client->timeout_us = timeout_us;
	g_mutex_init(&client->lock);
	periodic_start(
		&(struct periodic_options){ "s3", probe_again, client, PERIODIC_UNTIL_WOKEN },
		&client->prober);

	struct attempt first = probe(client, true);
	g_autoptr(Error) err = first.err;
	if (first.status == ATTEMPT_REFUSED) {
		name_store(client, err);
		s3_client_free(client);
		return g_steal_pointer(&err);
	}
	set_outage(client, err);
	*out = client;
	return NULL;
}

void s3_client_free(S3Client *client)
{
	periodic_stop(client->prober);
	s3_transport_cancel(client->transport);
	periodic_free(client->prober);

	s3_transport_free(client->transport);
	g_mutex_clear(&client->lock);
	g_free(client->outage);
	g_free(client);
}

struct error *s3_client_run(S3Client *client, struct s3_request *request, struct s3_reply *reply,
			    S3Answer **listing)
{
	TRY(name_store(client, current_outage(client)));
	TRY(s3_request_hash(request));
	struct attempt attempt = attempt_with_retries(client, request, reply, listing);
	if (attempt.status >= ATTEMPT_BUSY)
		set_outage(client, attempt.err);
	return name_store(client, attempt.err);
}

static bool answered_just_now(S3Client *client)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&client->lock);
	return g_get_monotonic_time() - client->answered_at_us < FRESH_US;
}

struct error *s3_client_check(S3Client *client)
{
	TRY(name_store(client, current_outage(client)));
	if (answered_just_now(client))
		return NULL;
	struct error *err = probe(client, true).err;
	if (err)
		set_outage(client, err);
	return name_store(client, err);
}

void s3_client_get_stats(S3Client *client, struct objects_stats *stats)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&client->lock);
	*stats = client->stats;
	stats->down = client->outage != NULL;
}
