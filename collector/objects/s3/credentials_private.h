/* Reads the S3 keys from the AWS_* variables or a named file, and nowhere else. Thread-safe. */
#pragma once

#include "shared/error.h"

typedef struct s3_keys {
	char *id, *secret;
	char *token; /* NULL unless the keys are temporary */
} S3Keys;

void s3_keys_clear(struct s3_keys *keys);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(S3Keys, s3_keys_clear)

typedef struct s3_credentials S3Credentials;

/* path, which may be NULL, wins over the variables. Errors are ERROR_USAGE, and quote no key. */
struct error *s3_credentials_open(const char *path, char **environment,
				  S3Credentials **credentials);
void s3_credentials_free(S3Credentials *credentials);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(S3Credentials, s3_credentials_free)

/* A copy of the keys now in force. A file that has changed is read again; a bad one is ignored. */
struct s3_keys s3_credentials_get(S3Credentials *credentials);
