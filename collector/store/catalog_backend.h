/* What a database must provide to be a catalog. Only catalog.c and the back ends include this. */
#pragma once

#include "collector/store/catalog.h"

/* Appends the SQL that leads from one version to another. An empty database has version 0. */
void catalog_append_steps(GString *script, int64_t from, int64_t to);

/* Refuses what a later release wrote. */
struct error *catalog_check_version(int64_t version);

struct catalog_backend {
	bool is_shared;
	void (*free)(Catalog *catalog);
	int64_t (*now)(Catalog *catalog, int64_t *error_ns);
	struct error *(*trim)(Catalog *catalog);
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
