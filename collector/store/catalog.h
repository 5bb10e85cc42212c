/*
 * The catalog: transactions of SQL that SQLite and PostgreSQL both understand, with $1, $2, ...
 * for arguments. schema.sql and schema_2.sql have the tables. Thread-safe; one thread uses a
 * transaction.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

enum {
	SCHEMA_VERSION_FIRST = 1,
	SCHEMA_VERSION = 2,
	SQL_COLUMNS_MAX = 64, /* in a row, and arguments of a statement */
};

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

/* For an int64_t: keeps the first column, unless it is NULL. */
sql_row_handler sql_take_integer;

/* For a GPtrArray: appends a copy of the first column. */
sql_row_handler sql_take_text;

typedef struct catalog Catalog;
typedef struct transaction Transaction;

/* Opens, creates or upgrades the database file at path. One of a later release is refused. */
struct error *catalog_open_sqlite(const char *path, Catalog **catalog);

/* The same, but upgrades no further than version: SCHEMA_VERSION_FIRST leaves a file as it is. */
struct error *catalog_open_sqlite_at(const char *path, int64_t version, Catalog **catalog);

/* For a postgresql:// URL. Without create, the tables must be there, and stay as they are. */
struct error *catalog_open_postgres(const char *url, bool create, Catalog **catalog);
struct error *catalog_check_url(const char *url);

void catalog_free(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_free)

/* Whether other collectors may be using it. It then has the tables of postgres/schema.sql too. */
bool catalog_is_shared(const Catalog *catalog);

/* Fleet time, and how far this reading of it may be off. error_ns may be NULL. */
int64_t catalog_now(Catalog *catalog, int64_t *error_ns);

/* Gives spare room back to the file system. It takes a writer's turn: call it outside one. */
struct error *catalog_trim(Catalog *catalog);

/* ERROR_DAMAGED if the database fails its own checks. */
struct error *catalog_verify(Catalog *catalog);

/* Writes a snapshot to a new SQLite file at path, durably, while others go on writing. */
struct error *catalog_copy(Catalog *catalog, const char *path);

enum transaction_kind {
	TRANSACTION_READ,  /* sees one snapshot, and waits for nobody */
	TRANSACTION_WRITE, /* no other writer runs meanwhile, in any collector */
	/*
	 * Others of this kind may run meanwhile, and each statement sees what they have committed.
	 * A row that it has changed is its own until it ends.
	 */
	TRANSACTION_WRITE_ROWS,
};

struct error *transaction_begin(Catalog *catalog, enum transaction_kind kind,
				Transaction **transaction);

/*
 * sql must be a constant: statements are prepared once. handler may be NULL, and a writer may then
 * hear of the statement's failure from a later call. After a failure, free the transaction.
 */
struct error *transaction_run(Transaction *transaction, const char *sql,
			      struct sql_arguments arguments, sql_row_handler *handler,
			      void *context);

/*
 * The same without a round trip to the server: handler may run as late as the next
 * transaction_wait() or commit, so context must last. Statements run in order.
 */
struct error *transaction_queue(Transaction *transaction, const char *sql,
				struct sql_arguments arguments, sql_row_handler *handler,
				void *context);
struct error *transaction_wait(Transaction *transaction);

/* The first column of the first row; leaves *value as it is if there is none, or it is NULL. */
struct error *transaction_get(Transaction *transaction, const char *sql,
			      struct sql_arguments arguments, int64_t *value);

/* Durable once it succeeds. */
struct error *transaction_commit(Transaction *transaction);

/* A commit whose sync failed may still be found after a crash; one that did not fit, not. */
static inline bool commit_did_not_fit(const struct error *err)
{
	return err && err->code == ERROR_NO_SPACE && !err->errnum;
}

/* Rolls back unless committed. */
void transaction_free(Transaction *transaction);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transaction, transaction_free)
