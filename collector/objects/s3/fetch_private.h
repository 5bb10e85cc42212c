/* Asks an issuer for keys. */
#pragma once

#include <stdatomic.h>

#include "collector/objects/s3/credentials_private.h"
#include "collector/objects/s3/issuer_private.h"

#define LIFETIME_UNKNOWN INT64_MAX

struct fetch_options {
	const Issuer *issuer;
	int64_t timeout_us;           /* of each request */
	const atomic_bool *cancelled; /* ends a request within a second */
};

/*
 * *lifetime_us is by the issuer's clock if it tells the time, and may be negative. The error is
 * ERROR_UNAVAILABLE if trying again may help. It quotes no key and no token.
 */
struct error *fetch_keys(const struct fetch_options *options, struct s3_keys *keys,
			 int64_t *lifetime_us);
