/*
 * Brings a catalog's schema up to date, on either back end. Version N is what the first N files in
 * this folder's meson.build make of an empty database, so a new catalog takes every step too.
 *
 * The files are written for SQLite, in SQL that PostgreSQL understands too. Its driver translates
 * only "id INTEGER PRIMARY KEY", "WITHOUT ROWID" and the collation of TEXT.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shared/error.h"

/* What a back end does for migrations_run(). */
struct migration_driver {
	bool is_postgres;
	/* Begins a transaction that keeps other migrations out. An empty database has version 0. */
	struct error *(*begin)(void *connection, int64_t *version);
	/* Runs the script, which it may edit, and stores the new version. */
	struct error *(*apply)(void *connection, GString *script, int64_t from, int64_t to);
	struct error *(*commit)(void *connection);
};

int64_t migrations_latest_version(void);

/* ERROR_INVALID for a version that a later release wrote. */
struct error *migrations_check_version(int64_t version);

/*
 * Checks the version, and applies all migrations up to target in one transaction. It never goes
 * back to an earlier version. After a failure, close the connection, which rolls back.
 */
struct error *migrations_run(const struct migration_driver *driver, void *connection,
			     int64_t target, int64_t *found_version);
