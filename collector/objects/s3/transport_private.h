/* Sends one signed HTTP request to the store, over a pool of open connections. Thread-safe. */
#pragma once

#include "collector/objects/objects.h"
#include "collector/objects/s3/credentials_private.h"
#include "collector/objects/s3/location.h"

enum {
	SHA256_HEX_SIZE = 65
};

struct s3_request {
	enum object_request kind;
	const char *target; /* after the bucket's URL; encoded, and its query in sorted order */
	const struct span *parts; /* a PUT's body, or NULL and the first size bytes of fd */
	size_t part_count;
	int fd;
	uint64_t position; /* of a GET's range */
	uint64_t size;     /* of that range, or of a PUT's body */
	char body_hash[SHA256_HEX_SIZE];
};

typedef struct s3_reply {
	long status;
	GByteArray *body;
	bool has_etag;
	bool has_range; /* and then: */
	uint64_t range_start, object_size;
	int64_t retry_after_us;
	bool has_date;           /* and then: */
	int64_t clock_offset_us; /* how far the store's clock is ahead of ours */
	char *bucket_region;     /* or NULL */
} S3Reply;

void s3_reply_clear(struct s3_reply *reply);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(S3Reply, s3_reply_clear)

/* Sets body_hash, which the signature covers, so that the store checks what it gets. */
struct error *s3_request_hash(struct s3_request *request);

typedef struct s3_transport S3Transport;

/* Borrows location. An exchange ends when no byte has moved for timeout_us. */
S3Transport *s3_transport_new(const S3Location *location, int64_t timeout_us);
void s3_transport_free(S3Transport *transport);

/* Ends the exchanges that are running, and any later one, within a second. */
void s3_transport_cancel(S3Transport *transport);

/* Later requests are signed with our time plus offset_us. Returns the offset so far. */
int64_t s3_transport_set_clock(S3Transport *transport, int64_t offset_us);

/* Any HTTP status is a success here. ERROR_UNAVAILABLE where no whole answer came. */
struct error *s3_transport_send(S3Transport *transport, const struct s3_request *request,
				const struct s3_keys *keys, struct s3_reply *reply);
