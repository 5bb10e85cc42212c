/* Keeps the catalog in one SQLite file in WAL mode, with one writer and a pool of readers. */
#include <errno.h>
#include <fcntl.h>
#include <time.h>

#include "collector/catalog/backend_private.h"
#include "collector/catalog/migrations/migrations_private.h"
#include "collector/catalog/sqlite/connection_private.h"
#include "shared/files.h"
#include "shared/units.h"

enum {
	APPLICATION_ID = 0x70666c74, /* "pflt" */
	IDLE_READERS_MAX = 8,
};

/* Small pages keep a small catalog small. Both take effect only in an empty file. */
#define LAYOUT_SETTINGS "PRAGMA page_size = 1024; PRAGMA auto_vacuum = INCREMENTAL;"

/* Temporary tables stay in memory, so that queries work on a full disk. */
#define READER_SETTINGS                                                                            \
	"PRAGMA temp_store = MEMORY; PRAGMA cache_size = -1024; PRAGMA query_only = 1;"
#define WRITER_SETTINGS                                                                            \
	"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;"        \
	"PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 1048576;"                         \
	"PRAGMA secure_delete = OFF; PRAGMA foreign_keys = ON;"

struct sqlite_catalog {
	struct catalog base;
	char *path;
	const char *vfs;
	GAsyncQueue *writer;  /* holds the one writing connection while nobody uses it */
	GAsyncQueue *readers; /* idle connections */
};

struct sqlite_transaction {
	struct transaction base;
	enum transaction_kind kind;
	SqliteConnection *connection;
};

static void backend_free(Catalog *base)
{
	struct sqlite_catalog *catalog = (struct sqlite_catalog *)base;
	/* The last connection to close checkpoints the log, so it must be the writer. */
	g_async_queue_unref(catalog->readers);
	g_async_queue_unref(catalog->writer);
	g_free(catalog->path);
	g_free(catalog);
}

static int64_t backend_now(Catalog *base, int64_t *error_ns)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	*error_ns = 0;
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static struct error *backend_vacuum(Catalog *base)
{
	struct sqlite_catalog *catalog = (struct sqlite_catalog *)base;
	SqliteConnection *writer = g_async_queue_pop(catalog->writer);
	/* The vacuum writes to the log. Should that fail for want of room, still empty the log. */
	struct error *err = sqlite_run_script(writer, "PRAGMA incremental_vacuum");
	struct error *checkpoint_err = sqlite_checkpoint(writer);
	g_async_queue_push(catalog->writer, writer);
	if (!err)
		return checkpoint_err;
	error_free(checkpoint_err);
	return err;
}

static struct error *check_integrity_row(void *context, const struct sql_value *row)
{
	if (g_strcmp0(row[0].text, "ok") == 0)
		return NULL;
	return error_new(ERROR_DAMAGED, "the catalog is damaged: %s", row[0].text);
}

static struct error *backend_verify(Catalog *base)
{
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(base, TRANSACTION_READ, &transaction));
	return transaction_run(transaction, "PRAGMA integrity_check(1)", SQL_NO_ARGS,
			       check_integrity_row, NULL);
}

/* SQLite would make the file readable by all, and gives its other files the mode of this one. */
static struct error *create_private_file(const char *path)
{
	g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return fd < 0 && errno != EEXIST ? error_errno(errno, "creating %s", path) : NULL;
}

static struct error *backend_copy(Catalog *base, const char *path)
{
	struct sqlite_catalog *catalog = (struct sqlite_catalog *)base;
	g_autofree char *absolute = g_canonicalize_filename(path, NULL);
	g_autoptr(SqliteConnection) connection = NULL;
	TRY(create_private_file(path));
	TRY(sqlite_open(catalog->path, catalog->vfs, &connection));
	TRY(sqlite_run(connection, "VACUUM INTO $1", SQL_ARGS(SQL_TEXT(absolute)), NULL, NULL));
	g_auto(Fd) copy = open(path, O_RDONLY | O_CLOEXEC);
	return copy < 0 || fsync(copy) < 0 ? error_errno(errno, "syncing %s", path) : NULL;
}

static struct error *take_reader(struct sqlite_catalog *catalog, SqliteConnection **connection)
{
	g_autoptr(SqliteConnection) reader = g_async_queue_try_pop(catalog->readers);
	if (!reader) {
		TRY(sqlite_open(catalog->path, catalog->vfs, &reader));
		TRY(sqlite_run_script(reader, READER_SETTINGS));
	}
	*connection = g_steal_pointer(&reader);
	return NULL;
}

static struct error *backend_begin(Catalog *base, enum transaction_kind kind, Transaction **out)
{
	struct sqlite_catalog *catalog = (struct sqlite_catalog *)base;
	SqliteConnection *connection = NULL;
	if (kind != TRANSACTION_READ)
		connection = g_async_queue_pop(catalog->writer);
	else
		TRY(take_reader(catalog, &connection));

	struct sqlite_transaction *transaction = g_new(struct sqlite_transaction, 1);
	*transaction = (struct sqlite_transaction){ { base }, kind, connection };
	struct error *err =
		sqlite_run(connection, kind == TRANSACTION_READ ? "BEGIN" : "BEGIN IMMEDIATE",
			   SQL_NO_ARGS, NULL, NULL);
	if (err)
		transaction_free(&transaction->base);
	else
		*out = &transaction->base;
	return err;
}

static struct error *backend_run(Transaction *base, const char *sql, struct sql_arguments arguments,
				 sql_row_handler *handler, void *context)
{
	struct sqlite_transaction *transaction = (struct sqlite_transaction *)base;
	/* Outside a transaction, the statement would commit alone. */
	if (!sqlite_in_transaction(transaction->connection))
		return error_new(ERROR_FAILED, "catalog: the transaction has ended");
	return sqlite_run(transaction->connection, sql, arguments, handler, context);
}

static struct error *backend_commit(Transaction *base)
{
	return backend_run(base, "COMMIT", SQL_NO_ARGS, NULL, NULL);
}

static void backend_end(Transaction *base)
{
	g_autofree struct sqlite_transaction *transaction = (struct sqlite_transaction *)base;
	struct sqlite_catalog *catalog = (struct sqlite_catalog *)base->catalog;
	SqliteConnection *connection = transaction->connection;
	if (sqlite_in_transaction(connection))
		error_free(sqlite_run(connection, "ROLLBACK", SQL_NO_ARGS, NULL, NULL));

	if (transaction->kind != TRANSACTION_READ)
		g_async_queue_push(catalog->writer, connection);
	else if (g_async_queue_length(catalog->readers) < IDLE_READERS_MAX)
		g_async_queue_push_front(catalog->readers, connection);
	else
		sqlite_close(connection);
}

static const struct catalog_backend sqlite_backend = {
	.free = backend_free,
	.now = backend_now,
	.vacuum = backend_vacuum,
	.verify = backend_verify,
	.copy = backend_copy,
	.begin = backend_begin,
	.run = backend_run,
	.queue = backend_run,
	.commit = backend_commit,
	.end = backend_end,
};

struct schema_state {
	int64_t application, version, tables;
};

static struct error *take_schema_state(void *context, const struct sql_value *row)
{
	*(struct schema_state *)context =
		(struct schema_state){ row[0].integer, row[1].integer, row[2].integer };
	return NULL;
}

static struct error *read_schema_state(SqliteConnection *writer, struct schema_state *state)
{
	TRY(sqlite_run(writer,
		       "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
		       " FROM pragma_application_id, pragma_user_version",
		       SQL_NO_ARGS, take_schema_state, state));
	if (state->tables == 0)
		state->version = 0;
	else if (state->application != APPLICATION_ID)
		return error_new(ERROR_INVALID, "it is another program's database");
	return NULL;
}

static struct error *migration_begin(void *writer, int64_t *version)
{
	struct schema_state state = { 0 };

	TRY(sqlite_run_script(writer, "BEGIN IMMEDIATE"));
	TRY(read_schema_state(writer, &state));
	*version = state.version;
	return NULL;
}

static struct error *migration_apply(void *writer, GString *script, int64_t from, int64_t to)
{
	g_string_append_printf(script, "PRAGMA application_id = %d; PRAGMA user_version = %d",
			       APPLICATION_ID, (int)to);
	return sqlite_run_script(writer, script->str);
}

static struct error *migration_commit(void *writer)
{
	return sqlite_run_script(writer, "COMMIT");
}

/* Writes nothing to a file that it refuses, or to one that is up to date. */
static struct error *prepare_schema(SqliteConnection *writer, int64_t version)
{
	static const struct migration_driver driver = {
		.begin = migration_begin,
		.apply = migration_apply,
		.commit = migration_commit,
	};
	struct schema_state state = { 0 };

	TRY(read_schema_state(writer, &state));
	TRY(migrations_check_version(state.version));
	TRY(sqlite_run_script(writer,
			      state.tables ? WRITER_SETTINGS : LAYOUT_SETTINGS WRITER_SETTINGS));
	if (state.version >= version)
		return NULL;

	struct error *err = migrations_run(&driver, writer, version, &state.version);
	if (!err || !state.tables)
		return err;
	return error_wrap(
		err, "upgrading it from version %d, which it keeps%s", (int)state.version,
		err->code == ERROR_NO_SPACE ? " until you free a few MiB on its file system" : "");
}

static struct error *open_writer(struct sqlite_catalog *catalog, int64_t version)
{
	g_autoptr(SqliteConnection) writer = NULL;
	TRY(sqlite_open(catalog->path, catalog->vfs, &writer));
	TRY(prepare_schema(writer, version));
	/* A killed collector's last commit may be readable and yet not synced. This syncs it. */
	error_free(sqlite_checkpoint(writer));
	g_async_queue_push(catalog->writer, g_steal_pointer(&writer));
	return NULL;
}

struct error *catalog_open_sqlite(const char *path, Catalog **catalog)
{
	return catalog_open_sqlite_at(path, migrations_latest_version(), catalog);
}

struct error *catalog_open_sqlite_unmigrated(const char *path, Catalog **catalog)
{
	return catalog_open_sqlite_at(path, 1, catalog);
}

struct error *catalog_open_sqlite_at(const char *path, int64_t version, Catalog **catalog)
{
	TRY(create_private_file(path));
	struct sqlite_catalog *opened = g_new(struct sqlite_catalog, 1);
	*opened = (struct sqlite_catalog){
		.base = { &sqlite_backend },
		/* An absolute path cannot be taken for a "file:" URI. */
		.path = g_canonicalize_filename(path, NULL),
		.writer = g_async_queue_new_full((GDestroyNotify)sqlite_close),
		.readers = g_async_queue_new_full((GDestroyNotify)sqlite_close),
	};
	struct error *err = open_writer(opened, version);
	if (err && err->code == ERROR_NO_SPACE) {
		/* This VFS keeps the log's index in memory, at the price of locking others out. */
		error_free(err);
		opened->vfs = "unix-excl";
		err = open_writer(opened, version);
	}
	if (err)
		catalog_free(&opened->base);
	else
		*catalog = &opened->base;
	return error_wrap(err, "opening %s", path);
}
