/*
 * Locks the --data directory, and opens the catalog and the object store: catalog.db and objects/
 * inside it, or the remote ones that --catalog and --objects name.
 */
#pragma once

#include "collector/objects/s3/objects_s3.h"
#include "collector/store/lease.h"

#define CATALOG_FILE "catalog.db"

typedef struct data_directory {
	int lock; /* or -1 */
	Catalog *catalog;
	Objects *objects;
	Lease *lease; /* of a reader of a shared catalog: nothing is deleted while it is open */
} DataDirectory;

/* --catalog and --objects. With objects in S3, the directory has cache/ in place of objects/. */
struct remote_options {
	char *catalog_url;
	struct s3_options s3;
};

static inline bool remote_is_used(const struct remote_options *remote)
{
	return remote->catalog_url || remote->s3.url;
}

enum data_access {
	DATA_CREATE,         /* for this process alone, and created if need be */
	DATA_EXCLUSIVE,      /* for this process alone */
	DATA_MIGRATE_SCHEMA, /* as DATA_EXCLUSIVE, and brings the schema up to date */
	DATA_READ,           /* to read, beside a collector that may be running */
};

/* remote may be NULL. With a shared catalog, DATA_EXCLUSIVE means DATA_READ. */
struct error *data_directory_open(const char *path, enum data_access access,
				  const struct remote_options *remote, DataDirectory **data);
void data_directory_free(DataDirectory *data);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DataDirectory, data_directory_free)

/* Opens only the objects in S3. Their cache goes under path. */
struct error *data_directory_open_s3(const char *path, enum data_access access,
				     struct s3_options options, Objects **objects);

/* Makes a back-up's data directory, as yet without a catalog. path must be missing or empty. */
struct error *data_directory_begin_copy(const char *path, Objects **objects);
