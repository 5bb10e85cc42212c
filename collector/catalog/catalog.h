/*
 * Opens the catalog, the database (SQLite or PostgreSQL) that lists what is stored, and runs
 * transactions on it. The other headers of this folder have typed functions, one header a subject,
 * that read and write its tables within a transaction. A Catalog is thread-safe; a Transaction is
 * used by one thread, and must be freed after any failure.
 *
 * The verb in a function's name tells how it reads:
 *
 *   get, sum  fills in one result
 *   has       tells whether a row exists
 *   find      does both, for a row that may be missing
 *   list      appends rows to a container, or passes each to a handler
 *   prefetch  queues a get: its result is known after transaction_wait(), and must last until then
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

typedef struct catalog Catalog;
typedef struct transaction Transaction;

/* Opens or creates the database file, and migrates its schema. A later release's is refused. */
struct error *catalog_open_sqlite(const char *path, Catalog **catalog);

/* The same, but an existing file keeps the version of its schema. */
struct error *catalog_open_sqlite_unmigrated(const char *path, Catalog **catalog);

/* For a postgresql:// URL. Without migrate, the tables must be there, and stay as they are. */
struct error *catalog_open_postgres(const char *url, bool migrate, Catalog **catalog);
struct error *catalog_check_url(const char *url);

void catalog_free(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_free)

/* Whether other collectors may be using it. Only then does it have the tables of leases.h. */
bool catalog_is_shared(const Catalog *catalog);

/* Fleet time, and how far this reading of it may be off. error_ns may be NULL. */
int64_t catalog_now(Catalog *catalog, int64_t *error_ns);

/* Reads one row, to tell whether the database answers. */
struct error *catalog_ping(Catalog *catalog);

/* Gives free pages back to the file system. Call it outside any writing transaction. */
struct error *catalog_vacuum(Catalog *catalog);

/* ERROR_DAMAGED if the database fails its own checks. */
struct error *catalog_verify(Catalog *catalog);

/* Writes a snapshot to a new SQLite file at path, durably, while others go on writing. */
struct error *catalog_copy_to_file(Catalog *catalog, const char *path);

enum {
	CATALOG_IDS_AT_ONCE = 32 /* the most for a function that takes several rows */
};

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
 * Waits for the statements that were queued without a round trip to the server. A catalog function
 * that says "queued" fills in its results by this call or the commit at the latest.
 */
struct error *transaction_wait(Transaction *transaction);

/* The commit is durable once this succeeds. */
struct error *transaction_commit(Transaction *transaction);

/*
 * Whether a commit failed for lack of space before it was written. After any other failure, such as
 * that of a sync, the commit may still be found after a crash.
 */
static inline bool commit_did_not_fit(const struct error *err)
{
	return err && err->code == ERROR_NO_SPACE && !err->errnum;
}

/*
 * Whether a job that ended with err has left the catalog as it was, and so may delete the objects
 * that it wrote. Those of a commit that may be on disk all the same are left to the sweep.
 */
static inline bool failed_without_commit(const struct error *err, bool began_to_commit)
{
	return err && (!began_to_commit || commit_did_not_fit(err));
}

/* Rolls back unless committed. */
void transaction_free(Transaction *transaction);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transaction, transaction_free)

/* For a PostgreSQL catalog: whether it has any hosts or symbol files. */
struct error *catalog_has_data(Transaction *transaction, bool *found);

/* Adds all rows of a SQLite catalog to a PostgreSQL one without data, in a TRANSACTION_WRITE. */
struct error *catalog_copy_from_sqlite(Transaction *transaction, Catalog *sqlite);
