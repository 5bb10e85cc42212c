/* Turns s3://BUCKET/PREFIX and the AWS_* variables into the bucket's HTTP address. */
#pragma once

#include <stdbool.h>

#include "shared/error.h"

enum s3_addressing {
	S3_ADDRESSING_AUTO, /* virtual on AWS itself, else path */
	S3_ADDRESSING_PATH,
	S3_ADDRESSING_VIRTUAL,
};

typedef struct s3_location {
	char *name;       /* s3://BUCKET/PREFIX, for messages */
	char *bucket_url; /* ends with a slash */
	char *prefix;     /* empty, or ends with a slash */
	char *region;
	char *ca_path; /* or NULL */
} S3Location;

/* Errors are ERROR_USAGE. environment is as from g_get_environ(). */
struct error *s3_location_parse(const char *url, enum s3_addressing addressing, char **environment,
				S3Location **location);
void s3_location_free(S3Location *location);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(S3Location, s3_location_free)

struct error *s3_addressing_parse(const char *text, enum s3_addressing *addressing);

/* The URL of a service of AWS in a region, in whichever partition. The caller frees it. */
char *s3_aws_endpoint(const char *service, const char *region);

/* Checks the URL of an HTTP server. The error names variable, and does not quote the URL. */
struct error *s3_endpoint_parse(const char *variable, const char *url, bool may_have_query,
				GUri **uri);

/* A variable without the spaces around it; NULL if it is unset or blank. The caller frees it. */
char *s3_variable(char **environment, const char *name);
