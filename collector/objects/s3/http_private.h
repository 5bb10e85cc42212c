/* What the requests to the store and to an issuer of keys have in common. */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>
#include <stdint.h>

#include "shared/error.h"

enum {
	HTTP_OK = 200,
	HTTP_PARTIAL = 206,
	HTTP_REDIRECTS = 300,
	HTTP_NOT_FOUND = 404,
	HTTP_TIMEOUT = 408,
	HTTP_BAD_RANGE = 416,
	HTTP_TOO_MANY = 429,
	HTTP_SERVER_ERRORS = 500,
	HTTP_NOT_IMPLEMENTED = 501,
};

/*
 * Redirects are not followed, so that keys and tokens go nowhere but to url. ca_path may be NULL.
 * The caller must set CURLOPT_XFERINFOFUNCTION.
 */
void s3_http_configure(CURL *curl, const char *url, const char *ca_path);

/* The ERROR_UNAVAILABLE of a failed transfer. reason is its CURLOPT_ERRORBUFFER. */
struct error *s3_http_error(CURLcode code, const char *reason);

bool s3_http_is_transient(long status);

/* A header of the answer, or NULL. */
const char *s3_http_header(CURL *curl, const char *name);

/* Tells how far, at most, the server's clock is ahead of ours. False if the answer has no Date. */
bool s3_http_read_clock(CURL *curl, int64_t *offset_us);
