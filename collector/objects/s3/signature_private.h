/*
 * Signs S3 requests with AWS Signature Version 4. libcurl can too, but some releases (8.14 is
 * Debian 13's) sign a query wrongly if it holds a "+", and a prefix or a key may hold one.
 */
#pragma once

#include "collector/objects/s3/credentials_private.h"

struct s3_signed_request {
	const char *method;
	const char *url;       /* in canonical form: encoded once, and its query in sorted order */
	const char *body_hash; /* SHA-256, in hex */
	const char *region;
	int64_t unix_seconds;
};

/* The header lines that sign the request, Host among them. The caller frees them. */
char **s3_signature_headers(const struct s3_signed_request *request, const struct s3_keys *keys);
