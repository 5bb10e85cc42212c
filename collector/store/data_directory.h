/* The --data directory: catalog.db, and objects/ beside it. */
#pragma once

#include "collector/store/catalog.h"
#include "collector/store/s3/objects_s3.h"

#define CATALOG_FILE "catalog.db"

typedef struct data_directory {
	int lock; /* or -1 */
	Catalog *catalog;
	Objects *objects;
} DataDirectory;

enum data_access {
	DATA_CREATE,    /* for this process alone, and created if need be */
	DATA_EXCLUSIVE, /* for this process alone */
	DATA_SHARED,    /* to read, beside a collector that may be running */
};

/* With a URL in s3 the objects are there, and the directory has cache/ in place of objects/. */
struct error *data_directory_open(const char *path, enum data_access access,
				  const struct s3_options *s3, DataDirectory **data);
void data_directory_free(DataDirectory *data);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DataDirectory, data_directory_free)

/* Makes a data directory that still lacks its catalog, where there is nothing or an empty one. */
struct error *data_directory_begin_copy(const char *path, Objects **objects);
