/*
 * The catalog: transactions of SQL that SQLite and PostgreSQL both understand, with $1, $2, ...
 * for arguments. schema.sql has the tables. Thread-safe; one thread uses a transaction.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

struct sql_value {
	enum {
		SQL_TYPE_NULL,
		SQL_TYPE_INT,
		SQL_TYPE_TEXT,
		SQL_TYPE_BLOB
	} type;
	int64_t integer;
	const char *text;
	struct span blob;
};

#define SQL_NULL ((struct sql_value){ .type = SQL_TYPE_NULL })
#define SQL_INT(value) ((struct sql_value){ .type = SQL_TYPE_INT, .integer = (int64_t)(value) })
#define SQL_TEXT(value) ((struct sql_value){ .type = SQL_TYPE_TEXT, .text = (value) })
#define SQL_BLOB(value) ((struct sql_value){ .type = SQL_TYPE_BLOB, .blob = (value) })

struct sql_arguments {
	const struct sql_value *values;
	size_t count;
};

#define SQL_NO_ARGS ((struct sql_arguments){ 0 })
#define SQL_ARGS(...)                                                                              \
	((struct sql_arguments){ (const struct sql_value[]){ __VA_ARGS__ },                        \
				 G_N_ELEMENTS(((const struct sql_value[]){ __VA_ARGS__ })) })

/* row has one value for each column, valid during the call. NULL reads as 0 and as a NULL text. */
typedef struct error *sql_row_handler(void *context, const struct sql_value *row);

typedef struct catalog Catalog;
typedef struct transaction Transaction;

/* Opens or creates the database file at path. One that a later release wrote is refused. */
struct error *catalog_open_sqlite(const char *path, Catalog **catalog);
void catalog_free(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_free)

/* Fleet time, and how far this reading of it may be off. error_ns may be NULL. */
int64_t catalog_now(Catalog *catalog, int64_t *error_ns);

/* Gives spare room back to the file system. It takes a writer's turn: call it outside one. */
struct error *catalog_trim(Catalog *catalog);

/* ERROR_DAMAGED if the database fails its own checks. */
struct error *catalog_verify(Catalog *catalog);

/* Writes a snapshot to a new SQLite file at path, durably, while others go on writing. */
struct error *catalog_copy(Catalog *catalog, const char *path);

/* A reader sees one snapshot and waits for nobody. Writers take turns. */
enum transaction_kind {
	TRANSACTION_READ,
	TRANSACTION_WRITE
};

struct error *transaction_begin(Catalog *catalog, enum transaction_kind kind,
				Transaction **transaction);

/* sql must be a constant: statements are prepared once. handler may be NULL. */
struct error *transaction_run(Transaction *transaction, const char *sql,
			      struct sql_arguments arguments, sql_row_handler *handler,
			      void *context);

/* The first column of the first row; leaves *value as it is if there is none, or it is NULL. */
struct error *transaction_get(Transaction *transaction, const char *sql,
			      struct sql_arguments arguments, int64_t *value);

/* Durable once it succeeds. */
struct error *transaction_commit(Transaction *transaction);

/* Rolls back unless committed. */
void transaction_free(Transaction *transaction);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transaction, transaction_free)
