/* Finds the S3 keys: in the AWS_* variables, in a named file, or at an issuer. Thread-safe. */
#pragma once

#include "collector/objects/s3/objects_s3.h"

typedef struct s3_keys {
	char *id, *secret;
	char *token; /* NULL unless the keys are temporary */
} S3Keys;

struct s3_keys s3_keys_copy(const struct s3_keys *keys);
void s3_keys_swap(struct s3_keys *a, struct s3_keys *b);
void s3_keys_clear(struct s3_keys *keys);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(S3Keys, s3_keys_clear)

/* ERROR_USAGE unless they are whole, and fit in headers. The names are for the message. */
struct error *s3_keys_check(const struct s3_keys *keys, const char *id_name,
			    const char *secret_name);

typedef struct s3_credentials S3Credentials;

/* Fails for wrong settings, or if an issuer refuses. Errors quote no key. */
struct error *s3_credentials_open(const struct s3_options *options, const S3Location *location,
				  char **environment, S3Credentials **credentials);
void s3_credentials_free(S3Credentials *credentials);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(S3Credentials, s3_credentials_free)

/*
 * A copy of the keys now in force. A file that has changed is read again; a bad one is ignored. It
 * never waits for an issuer, and is ERROR_UNAVAILABLE until that has first answered.
 */
struct error *s3_credentials_get(S3Credentials *credentials, struct s3_keys *keys);

/*
 * For keys that the store calls expired. If they are an issuer's, it starts a renewal, and returns
 * what to tell should that not help, which the caller frees. Else it returns NULL.
 */
char *s3_credentials_reject(S3Credentials *credentials, const struct s3_keys *keys);

/* Sets the members about keys. */
void s3_credentials_get_stats(S3Credentials *credentials, struct objects_stats *stats);
