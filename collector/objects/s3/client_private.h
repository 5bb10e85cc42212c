/*
 * Runs S3 requests, and retries those whose failure may be transient. While the store is down every
 * request fails at once, and a thread probes for its return. Thread-safe.
 */
#pragma once

#include "collector/objects/s3/answer_private.h"
#include "collector/objects/s3/transport_private.h"

typedef struct s3_client S3Client;

/*
 * Borrows location and credentials. Fails if the store refuses the keys or lacks the bucket; one
 * that does not answer only starts as down.
 */
struct error *s3_client_open(const S3Location *location, S3Credentials *credentials,
			     int64_t timeout_us, S3Client **client);
void s3_client_free(S3Client *client);

/*
 * *listing is set for an OBJECT_LIST. The reply to a GET has its range, which is cut at the
 * object's end. A missing key is ERROR_NOT_FOUND; any other failure of the store, a refusal too, is
 * ERROR_UNAVAILABLE, since the collector's own client is not to blame and should try again.
 */
struct error *s3_client_run(S3Client *client, struct s3_request *request, struct s3_reply *reply,
			    S3Answer **listing);

/* Asks the store unless it has answered just now. */
struct error *s3_client_check(S3Client *client);

void s3_client_get_stats(S3Client *client, struct objects_stats *stats);

/* The target of a page of the keys that start with prefix. previous is NULL for the first. */
char *s3_listing_target(const char *prefix, unsigned max_keys, const S3Answer *previous);
