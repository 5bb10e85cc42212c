/*
 * Keeps objects in an S3-compatible store, with a cache on local disk. docs/reference/s3.md
 * describes the behaviour.
 */
#pragma once

#include "collector/objects/objects.h"
#include "collector/objects/s3/location.h"

struct s3_options {
	char *url;              /* s3://BUCKET/PREFIX */
	char *credentials_path; /* NULL for the AWS_* variables */
	bool instance_profile;  /* the instance metadata service may be asked for keys */
	enum s3_addressing addressing;
	int64_t timeout_ns;  /* 0 for the default */
	uint64_t cache_size; /* 0 keeps nothing, so a running collector's cache is safe */
};

/*
 * Fails for wrong settings, refused keys or a missing bucket. A store that does not answer opens,
 * and gives ERROR_UNAVAILABLE until it does.
 */
struct error *objects_open_s3(const struct s3_options *options, const char *cache_directory,
			      Objects **objects);
