/* The functions that a database back end provides to catalog.c. catalog.h describes each. */
#pragma once

#include "collector/catalog/sql_private.h"

/* Opens or creates a SQLite file, and migrates it no further than version. */
struct error *catalog_open_sqlite_at(const char *path, int64_t version, Catalog **catalog);

struct catalog_backend {
	bool is_shared;
	void (*free)(Catalog *catalog);
	int64_t (*now)(Catalog *catalog, int64_t *error_ns);
	struct error *(*vacuum)(Catalog *catalog);
	struct error *(*verify)(Catalog *catalog);
	struct error *(*copy)(Catalog *catalog, const char *path);
	struct error *(*begin)(Catalog *catalog, enum transaction_kind kind,
			       Transaction **transaction);
	struct error *(*run)(Transaction *transaction, const char *sql,
			     struct sql_arguments arguments, sql_row_handler *handler,
			     void *context);
	struct error *(*queue)(Transaction *transaction, const char *sql,
			       struct sql_arguments arguments, sql_row_handler *handler,
			       void *context);
	struct error *(*wait)(Transaction *transaction); /* NULL if queue() leaves nothing undone */
	struct error *(*commit)(Transaction *transaction);
	void (*end)(Transaction *transaction);
};

/* A back end's own structs start with these. */
struct catalog {
	const struct catalog_backend *backend;
};

struct transaction {
	Catalog *catalog;
};
