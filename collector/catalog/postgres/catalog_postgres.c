/* Keeps the catalog in PostgreSQL, where many collectors share it, through pools of connections. */
#include "collector/catalog/backend_private.h"
#include "collector/catalog/migrations/migrations_private.h"
#include "collector/catalog/postgres/copy_private.h"
#include "collector/catalog/postgres/heartbeat_private.h"

enum {
	/* Readers and writers have separate pools, so that queries cannot keep ingest out. */
	READERS_MAX = 10,
	WRITERS_MAX = 5,
	POOL_TIMEOUT_US = 30 * G_USEC_PER_SEC,
	ANSWER_TIMEOUT_US = 60 * G_USEC_PER_SEC,
	MIGRATION_LOCK = 0x70666c74, /* "pflt" */
};

/* An entry of a pool. It connects when it is first needed. */
struct slot {
	struct transaction base;
	enum transaction_kind kind;
	PostgresConnection *connection; /* may be NULL */
	bool committed;
};

struct postgres_catalog {
	struct catalog base;
	char *url;
	PostgresHeartbeat *heartbeat;
	GAsyncQueue *readers, *writers; /* idle slots, the last used first */
};

static void slot_free(void *data)
{
	struct slot *slot = data;

	postgres_close(slot->connection);
	g_free(slot);
}

static GAsyncQueue *pool_new(Catalog *catalog, unsigned size)
{
	GAsyncQueue *pool = g_async_queue_new_full(slot_free);

	while (size--)
		g_async_queue_push(pool,
				   g_memdup2(&(struct slot){ { catalog } }, sizeof(struct slot)));
	return pool;
}

static GAsyncQueue *pool_for(Catalog *base, enum transaction_kind kind)
{
	struct postgres_catalog *catalog = (struct postgres_catalog *)base;

	return kind == TRANSACTION_READ ? catalog->readers : catalog->writers;
}

static void backend_free(Catalog *base)
{
	struct postgres_catalog *catalog = (struct postgres_catalog *)base;

	g_async_queue_unref(catalog->readers);
	g_async_queue_unref(catalog->writers);
	postgres_heartbeat_free(catalog->heartbeat);
	g_free(catalog->url);
	g_free(catalog);
}

static int64_t backend_now(Catalog *base, int64_t *error_ns)
{
	return postgres_heartbeat_now(((struct postgres_catalog *)base)->heartbeat, error_ns);
}

/* Vacuuming and checking its pages are the server's own business. */
static struct error *leave_to_server(Catalog *base)
{
	return NULL;
}

static struct error *connect_to(struct postgres_catalog *catalog, PostgresConnection **connection)
{
	const struct postgres_options options = { catalog->url, ANSWER_TIMEOUT_US,
						  postgres_heartbeat_outages(catalog->heartbeat) };

	return postgres_connect(&options, connection);
}

static struct error *queue_plain(PostgresConnection *connection, const char *sql)
{
	return postgres_queue(connection, sql, SQL_NO_ARGS, NULL, NULL);
}

/* A collector that freezes in the middle of a write must not hold up the others for long. */
static struct error *begin_writing(PostgresConnection *connection)
{
	TRY(queue_plain(connection, "BEGIN ISOLATION LEVEL READ COMMITTED"));
	return queue_plain(connection, "SET LOCAL idle_in_transaction_session_timeout = '15s'");
}

static struct error *slot_begin(struct postgres_catalog *catalog, struct slot *slot)
{
	TRY(postgres_heartbeat_check(catalog->heartbeat));
	if (slot->connection && !postgres_is_usable(slot->connection))
		g_clear_pointer(&slot->connection, postgres_close);
	if (!slot->connection)
		TRY(connect_to(catalog, &slot->connection));
	if (slot->kind == TRANSACTION_READ)
		return queue_plain(slot->connection,
				   "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY");
	TRY(begin_writing(slot->connection));
	return queue_plain(slot->connection, slot->kind == TRANSACTION_WRITE
						     ? "LOCK perfleet_schema IN EXCLUSIVE MODE"
						     : "LOCK perfleet_schema IN ROW SHARE MODE");
}

static struct error *backend_begin(Catalog *base, enum transaction_kind kind, Transaction **out)
{
	struct slot *slot = g_async_queue_timeout_pop(pool_for(base, kind), POOL_TIMEOUT_US);

	if (!slot)
		return error_new(ERROR_UNAVAILABLE, "catalog: all connections are busy");
	slot->kind = kind;
	slot->committed = false;

	struct error *err = slot_begin((struct postgres_catalog *)base, slot);
	if (!err) {
		*out = &slot->base;
		return NULL;
	}
	g_clear_pointer(&slot->connection, postgres_close);
	g_async_queue_push(pool_for(base, kind), slot);
	return err;
}

static struct error *backend_queue(Transaction *base, const char *sql,
				   struct sql_arguments arguments, sql_row_handler *handler,
				   void *context)
{
	struct slot *slot = (struct slot *)base;

	if (slot->committed)
		return error_new(ERROR_FAILED, "catalog: the transaction has ended");
	return postgres_queue(slot->connection, sql, arguments, handler, context);
}

static struct error *backend_wait(Transaction *base)
{
	return postgres_wait(((struct slot *)base)->connection);
}

static struct error *backend_run(Transaction *base, const char *sql, struct sql_arguments arguments,
				 sql_row_handler *handler, void *context)
{
	TRY(backend_queue(base, sql, arguments, handler, context));
	return handler || ((struct slot *)base)->kind == TRANSACTION_READ ? backend_wait(base)
									  : NULL;
}

static struct error *backend_commit(Transaction *base)
{
	/* The handler of a queued statement may still fail the transaction. */
	TRY(backend_wait(base));
	TRY(backend_queue(base, "COMMIT", SQL_NO_ARGS, NULL, NULL));
	((struct slot *)base)->committed = true;
	return backend_wait(base);
}

static void backend_end(Transaction *base)
{
	struct slot *slot = (struct slot *)base;

	/* The server's statistics would show every query as a failure if it rolled back. */
	if (!slot->committed)
		postgres_end(slot->connection,
			     slot->kind == TRANSACTION_READ ? "COMMIT" : "ROLLBACK");
	g_async_queue_push_front(pool_for(base->catalog, slot->kind), slot);
}

static const struct catalog_backend postgres_backend = {
	.is_shared = true,
	.free = backend_free,
	.now = backend_now,
	.vacuum = leave_to_server,
	.verify = leave_to_server,
	.copy = postgres_copy_to_file,
	.begin = backend_begin,
	.run = backend_run,
	.queue = backend_queue,
	.wait = backend_wait,
	.commit = backend_commit,
	.end = backend_end,
};

/* Of collectors that start at once, one migrates the schema while the others wait for this lock. */
static struct error *migration_begin(void *connection, int64_t *version)
{
	bool exists = false;

	*version = 0;
	TRY(begin_writing(connection));
	TRY(postgres_queue(connection, "SELECT pg_advisory_xact_lock($1)",
			   SQL_ARGS(SQL_INT(MIGRATION_LOCK)), NULL, NULL));
	TRY(postgres_run(connection,
			 "SELECT 1 FROM pg_tables WHERE tablename = 'perfleet_schema'"
			 " AND schemaname = ANY (current_schemas(false))",
			 SQL_NO_ARGS, sql_set_found, &exists));
	if (!exists)
		return NULL;
	return postgres_run(connection, "SELECT version FROM perfleet_schema", SQL_NO_ARGS,
			    sql_take_integer, version);
}

static struct error *migration_apply(void *connection, GString *script, int64_t from, int64_t to)
{
	/* Row numbers come from sequences, and texts sort by their bytes as in SQLite. */
	g_string_replace(script, "id INTEGER PRIMARY KEY",
			 "id BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY", 0);
	g_string_replace(script, " WITHOUT ROWID", "", 0);
	g_string_replace(script, " TEXT", " TEXT COLLATE \"C\"", 0);
	/*
	 * The lock waits for the writers of collectors that are still running. Their queries lock
	 * tables in any order, so the script starts over before a deadlock is detected.
	 */
	if (from)
		g_string_prepend(script, "LOCK perfleet_schema IN EXCLUSIVE MODE;");
	g_string_prepend(script,
			 "DO $schema$ BEGIN SET LOCAL lock_timeout = '300ms'; LOOP BEGIN\n");
	g_string_append_printf(script,
			       "DELETE FROM perfleet_schema;"
			       "INSERT INTO perfleet_schema VALUES (%d); EXIT;"
			       "EXCEPTION WHEN lock_not_available OR deadlock_detected THEN NULL;"
			       "END; END LOOP; END $schema$",
			       (int)to);
	return error_wrap(
		postgres_run(connection, script->str, SQL_NO_ARGS, NULL, NULL), "%s",
		from ? "upgrading the tables, which the user must own"
		     : "creating the tables, which need an empty schema that the user owns");
}

static struct error *migration_commit(void *connection)
{
	return postgres_run(connection, "COMMIT", SQL_NO_ARGS, NULL, NULL);
}

static struct error *prepare_schema(struct postgres_catalog *catalog, bool migrate)
{
	static const struct migration_driver driver = {
		.is_postgres = true,
		.begin = migration_begin,
		.apply = migration_apply,
		.commit = migration_commit,
	};
	g_autoptr(PostgresConnection) connection = NULL;
	int64_t version = 0;

	TRY(connect_to(catalog, &connection));

	struct error *err = migrations_run(&driver, connection,
					   migrate ? migrations_latest_version() : 0, &version);
	if (!err && !migrate && !version)
		return error_new(ERROR_NOT_FOUND,
				 "no collector has used the database of --catalog");
	return version > migrations_latest_version() ? error_wrap(err, "opening the catalog") : err;
}

struct error *catalog_open_postgres(const char *url, bool migrate, Catalog **catalog)
{
	TRY(catalog_check_url(url));

	struct postgres_catalog *opened = g_new0(struct postgres_catalog, 1);
	opened->base.backend = &postgres_backend;
	opened->url = g_strdup(url);
	opened->readers = pool_new(&opened->base, READERS_MAX);
	opened->writers = pool_new(&opened->base, WRITERS_MAX);

	struct error *err = postgres_heartbeat_start(opened->url, &opened->heartbeat)
				    ?: prepare_schema(opened, migrate);
	if (err)
		catalog_free(&opened->base);
	else
		*catalog = &opened->base;
	return err;
}
