/*
 * Parses --collector, --token-file and --ca-file for the agent and the client, and configures
 * libcurl with them.
 */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>

#include "shared/error.h"

struct endpoint {
	char *url;     /* with no slash at its end */
	char *display; /* the same without any password */
	bool loopback;
};

struct error *endpoint_parse(const char *text, struct endpoint *endpoint);
void endpoint_clear(struct endpoint *endpoint);

/* For an endpoint that will be shown a token. */
void endpoint_warn_if_unencrypted(const struct endpoint *endpoint);

/* ca_file, here and below, is NULL for the system's authorities. */
void endpoint_configure(const struct endpoint *endpoint, const char *ca_file, CURL *curl);
struct error *ca_file_check(const char *path);

struct error *token_file_read(const char *path, char **token);
/* The same for the file of another flag, which its errors name. */
struct error *token_file_read_for(const char *flag, const char *path, char **token);
