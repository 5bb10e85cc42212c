/* A connection to SQLite that keeps its prepared statements. One thread at a time uses it. */
#pragma once

#include "collector/catalog/sql_private.h"

typedef struct sqlite_connection SqliteConnection;

/* vfs is the name of one of SQLite's, or NULL for its default. The file must exist. */
struct error *sqlite_open(const char *path, const char *vfs, SqliteConnection **connection);
void sqlite_close(SqliteConnection *connection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SqliteConnection, sqlite_close)

/* As transaction_run(). */
struct error *sqlite_run(SqliteConnection *connection, const char *sql,
			 struct sql_arguments arguments, sql_row_handler *handler, void *context);

/* Any number of statements, without arguments. Their rows are dropped. */
struct error *sqlite_run_script(SqliteConnection *connection, const char *sql);

/* After some failures, such as a full disk, SQLite has rolled back by itself. */
bool sqlite_in_transaction(SqliteConnection *connection);

/* Moves the write-ahead log into the database, and empties it unless a reader still needs it. */
struct error *sqlite_checkpoint(SqliteConnection *connection);
