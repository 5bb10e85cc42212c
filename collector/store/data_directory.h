/* The --data directory: catalog.db, and objects/ beside it. */
#pragma once

#include "collector/store/lease.h"
#include "collector/store/s3/objects_s3.h"

#define CATALOG_FILE "catalog.db"

typedef struct data_directory {
	int lock; /* or -1 */
	Catalog *catalog;
	Objects *objects;
	Lease *lease; /* of a reader of a shared catalog: nothing is deleted while it is open */
} DataDirectory;

/* What is not in the directory. With objects in S3, it has cache/ in place of objects/. */
struct remote_options {
	char *catalog_url;
	struct s3_options s3;
};

static inline bool remote_is_used(const struct remote_options *remote)
{
	return remote->catalog_url || remote->s3.url;
}

enum data_access {
	DATA_CREATE,    /* for this process alone, and created if need be */
	DATA_EXCLUSIVE, /* for this process alone */
	DATA_UPGRADE,   /* as DATA_EXCLUSIVE, and upgrades the catalog */
	DATA_SHARED,    /* to read, beside a collector that may be running */
};

/* remote may be NULL. A shared catalog is never had alone, so DATA_EXCLUSIVE means DATA_SHARED. */
struct error *data_directory_open(const char *path, enum data_access access,
				  const struct remote_options *remote, DataDirectory **data);
void data_directory_free(DataDirectory *data);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DataDirectory, data_directory_free)

/* Only the objects in S3, with path for their cache. */
struct error *data_directory_open_s3(const char *path, enum data_access access,
				     struct s3_options options, Objects **objects);

/* Makes a data directory that still lacks its catalog, where there is nothing or an empty one. */
struct error *data_directory_begin_copy(const char *path, Objects **objects);
