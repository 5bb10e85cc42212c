/* The catalog in PostgreSQL, which many collectors share: a pool of connections for each kind. */
#include "collector/store/catalog_backend.h"
#include "collector/store/postgres/transfer.h"
#include "collector/store/postgres/watch.h"
#include "collector/store/schema_text.h"

enum {
	/* Apart, so that queries cannot keep ingest out. */
	READERS_MAX = 10,
	WRITERS_MAX = 5,
	POOL_TIMEOUT_US = 30 * G_USEC_PER_SEC,
	ANSWER_TIMEOUT_US = 60 * G_USEC_PER_SEC,
	CREATION_LOCK = 0x70666c74, /* "pflt" */
};

/* A place in a pool, which connects when it is first needed. */
struct slot {
	struct transaction base;
	enum transaction_kind kind;
	PostgresConnection *connection; /* may be NULL */
	bool committed;
};

struct postgres_catalog {
	struct catalog base;
	char *url;
	PostgresWatch *watch;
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
	postgres_watch_free(catalog->watch);
	g_free(catalog->url);
	g_free(catalog);
}

static int64_t backend_now(Catalog *base, int64_t *error_ns)
{
	return postgres_watch_now(((struct postgres_catalog *)base)->watch, error_ns);
}

/* Vacuuming and checking its pages are the server's own business. */
static struct error *leave_to_server(Catalog *base)
{
	return NULL;
}

static struct error *connect_to(struct postgres_catalog *catalog, PostgresConnection **connection)
{
	const struct postgres_options options = { catalog->url, ANSWER_TIMEOUT_US,
						  postgres_watch_outages(catalog->watch) };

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
	TRY(postgres_watch_check(catalog->watch));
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
	/* A handler may still object. */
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
	.trim = leave_to_server,
	.verify = leave_to_server,
	.copy = postgres_copy_to_file,
	.begin = backend_begin,
	.run = backend_run,
	.queue = backend_queue,
	.wait = backend_wait,
	.commit = backend_commit,
	.end = backend_end,
};

/* Row numbers come from sequences, and texts sort by their bytes as in SQLite. */
static struct error *upgrade(PostgresConnection *connection, int64_t version)
{
	/* The lock waits for the writers of collectors that are still running. */
	g_autoptr(GString) script = g_string_new(version ? "LOCK perfleet_schema IN EXCLUSIVE MODE;"
							 : POSTGRES_SCHEMA_TEXT);

	catalog_append_steps(script, version, SCHEMA_VERSION);
	g_string_replace(script, "id INTEGER PRIMARY KEY",
			 "id BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY", 0);
	g_string_replace(script, " WITHOUT ROWID", "", 0);
	g_string_replace(script, " TEXT", " TEXT COLLATE \"C\"", 0);
	/* Their queries lock tables in any order, so it starts over before a deadlock is found. */
	g_string_prepend(script,
			 "DO $schema$ BEGIN SET LOCAL lock_timeout = '300ms'; LOOP BEGIN\n");
	g_string_append_printf(script,
			       "DELETE FROM perfleet_schema;"
			       "INSERT INTO perfleet_schema VALUES (%d); EXIT;"
			       "EXCEPTION WHEN lock_not_available OR deadlock_detected THEN NULL;"
			       "END; END LOOP; END $schema$",
			       SCHEMA_VERSION);
	return error_wrap(
		postgres_run(connection, script->str, SQL_NO_ARGS, NULL, NULL), "%s",
		version ? "upgrading the tables, which the user must own"
			: "creating the tables, which need an empty schema that the user owns");
}

/* Of collectors that start at once, one creates or upgrades the tables while the others wait. */
static struct error *prepare_schema(struct postgres_catalog *catalog, bool create)
{
	g_autoptr(PostgresConnection) connection = NULL;
	int64_t exists = 0;
	int64_t version = 0;

	TRY(connect_to(catalog, &connection));
	TRY(begin_writing(connection));
	TRY(postgres_queue(connection, "SELECT pg_advisory_xact_lock($1)",
			   SQL_ARGS(SQL_INT(CREATION_LOCK)), NULL, NULL));
	TRY(postgres_run(connection,
			 "SELECT 1 FROM pg_tables WHERE tablename = 'perfleet_schema'"
			 " AND schemaname = ANY (current_schemas(false))",
			 SQL_NO_ARGS, sql_take_integer, &exists));
	if (!exists && !create)
		return error_new(ERROR_NOT_FOUND,
				 "no collector has used the database of --catalog");
	if (exists)
		TRY(postgres_run(connection, "SELECT version FROM perfleet_schema", SQL_NO_ARGS,
				 sql_take_integer, &version));
	if (create && version < SCHEMA_VERSION)
		TRY(upgrade(connection, version));
	TRY(postgres_run(connection, "COMMIT", SQL_NO_ARGS, NULL, NULL));
	return error_wrap(catalog_check_version(version), "opening the catalog");
}

struct error *catalog_open_postgres(const char *url, bool create, Catalog **catalog)
{
	TRY(catalog_check_url(url));

	struct postgres_catalog *opened = g_new0(struct postgres_catalog, 1);
	opened->base.backend = &postgres_backend;
	opened->url = g_strdup(url);
	opened->readers = pool_new(&opened->base, READERS_MAX);
	opened->writers = pool_new(&opened->base, WRITERS_MAX);

	struct error *err =
		postgres_watch_start(opened->url, &opened->watch) ?: prepare_schema(opened, create);
	if (err)
		catalog_free(&opened->base);
	else
		*catalog = &opened->base;
	return err;
}
