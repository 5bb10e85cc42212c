#include "collector/catalog/postgres/connection_private.h"

#include <poll.h>

#include "collector/catalog/postgres/values_private.h"

enum {
	/* Bounds the rows in memory, and stays within what libpq sends at once. */
	UNANSWERED_MAX = 128,
	POLL_MS = 250,
};

/*
 * The server gives up on a statement before we do. An acknowledged chunk is durable, whatever the
 * server's default. Compiling a plan, or making one for each call, would cost more than it saves.
 * A plan that was made while its table was small must still do when a whole fleet has joined.
 */
#define SESSION_SETTINGS                                                                           \
	"SELECT set_config('statement_timeout', '55s', false), set_config('jit', 'off', false),"   \
	" set_config('plan_cache_mode', 'force_generic_plan', false),"                             \
	" set_config('enable_seqscan', 'off', false),"                                             \
	" CASE WHEN current_setting('synchronous_commit') = 'off'"                                 \
	" THEN set_config('synchronous_commit', 'on', false) END"

struct postgres_connection {
	PGconn *server;
	struct postgres_options options;
	unsigned outages;       /* when it was made */
	GHashTable *statements; /* their names, by the arguments' types and the text */
	GArray *unanswered;     /* struct command */
	bool awaited;           /* postgres_wait() has to read them */
	bool failed;
};

/* A statement, its preparation, or the mark at the end of a round trip. */
struct command {
	sql_row_handler *handler;
	void *context;
	PGresult *result;
};

static void command_clear(void *command)
{
	PQclear(((struct command *)command)->result);
}

static GArray *commands_new(void)
{
	GArray *commands = g_array_new(false, false, sizeof(struct command));

	g_array_set_clear_func(commands, command_clear);
	return commands;
}

static struct error *connection_error(const PGconn *server)
{
	const char *message = PQerrorMessage(server);

	return error_new(ERROR_UNAVAILABLE, "catalog: %.*s", (int)strcspn(message, "\n"), message);
}

static enum error_code code_of_state(const char *state)
{
	/* Connection, transaction state, deadlock, resources, locks, shutdown, system. */
	static const char *const transient[] = { "08", "25", "40", "53", "55", "57", "58" };

	if (g_str_equal(state, "53100"))
		return ERROR_NO_SPACE;
	for (size_t i = 0; i < G_N_ELEMENTS(transient); i++) {
		if (g_str_has_prefix(state, transient[i]))
			return ERROR_UNAVAILABLE;
	}
	return ERROR_FAILED;
}

static struct error *result_error(const PGconn *server, const PGresult *result)
{
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	if (!state)
		return connection_error(server);
	return error_new(code_of_state(state), "catalog: %s",
			 PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
}

static bool predates_outage(const PostgresConnection *connection)
{
	return connection->options.outages && *connection->options.outages != connection->outages;
}

static struct error *exchange_bytes(PostgresConnection *connection)
{
	int unsent = PQflush(connection->server);
	struct pollfd socket = { PQsocket(connection->server), POLLIN | (unsent ? POLLOUT : 0) };
	int64_t deadline = g_get_monotonic_time() + connection->options.timeout_us;

	if (unsent < 0 || socket.fd < 0)
		return connection_error(connection->server);
	/* Sending may have read the answer too. */
	while (PQisBusy(connection->server) && poll(&socket, 1, POLL_MS) <= 0) {
		if (predates_outage(connection) || g_get_monotonic_time() > deadline)
			return error_new(ERROR_UNAVAILABLE, "catalog: the server does not answer");
	}
	return PQconsumeInput(connection->server) ? NULL : connection_error(connection->server);
}

static struct error *next_result(PostgresConnection *connection, PGresult **result)
{
	while (PQisBusy(connection->server))
		TRY(exchange_bytes(connection));
	*result = PQgetResult(connection->server);
	return NULL;
}

static struct error *read_answer(PostgresConnection *connection, struct command *command)
{
	PGresult *end = NULL;

	TRY(next_result(connection, &command->result));
	switch (PQresultStatus(command->result)) {
	case PGRES_PIPELINE_SYNC:
		return NULL;
	case PGRES_COMMAND_OK:
	case PGRES_TUPLES_OK:
		TRY(next_result(connection, &end));
		PQclear(end);
		return NULL;
	default:
		return result_error(connection->server, command->result);
	}
}

static struct error *record_sent(PostgresConnection *connection, int sent, struct command command)
{
	if (!sent) {
		connection->failed = true;
		return connection_error(connection->server);
	}
	g_array_append_val(connection->unanswered, command);
	return NULL;
}

static struct error *check_alive(const PostgresConnection *connection)
{
	return connection->failed ? error_new(ERROR_FAILED, "catalog: the transaction has ended")
				  : NULL;
}

static struct error *send_queued(PostgresConnection *connection)
{
	return record_sent(connection, PQpipelineSync(connection->server), (struct command){ 0 });
}

struct error *postgres_wait(PostgresConnection *connection)
{
	TRY(check_alive(connection));
	if (!connection->awaited)
		return NULL;
	TRY(send_queued(connection));

	/* All answers are read before any handler runs, as one may use the connection. */
	g_autoptr(GArray) commands = connection->unanswered;
	connection->unanswered = commands_new();
	connection->awaited = false;
	connection->failed = true;
	for (unsigned i = 0; i < commands->len; i++)
		TRY(read_answer(connection, &g_array_index(commands, struct command, i)));
	connection->failed = false;

	for (unsigned i = 0; i < commands->len; i++) {
		const struct command *command = &g_array_index(commands, struct command, i);

		if (command->handler)
			TRY(postgres_rows_visit(command->result, command->handler,
						command->context));
	}
	return NULL;
}

static struct error *prepare(PostgresConnection *connection, const char *sql,
			     const struct postgres_arguments *arguments, const char **name)
{
	g_autofree char *key = g_strconcat(arguments->signature, " ", sql, NULL);

	*name = g_hash_table_lookup(connection->statements, key);
	if (*name)
		return NULL;

	char *added = g_strdup_printf("s%u", g_hash_table_size(connection->statements));
	g_hash_table_insert(connection->statements, g_steal_pointer(&key), added);
	*name = added;
	return record_sent(
		connection,
		PQsendPrepare(connection->server, added, sql, arguments->count, arguments->types),
		(struct command){ 0 });
}

struct error *postgres_queue(PostgresConnection *connection, const char *sql,
			     struct sql_arguments arguments, sql_row_handler *handler,
			     void *context)
{
	struct postgres_arguments bound;
	const char *name;

	TRY(check_alive(connection));
	postgres_arguments_bind(&bound, arguments);
	TRY(prepare(connection, sql, &bound, &name));
	TRY(record_sent(connection,
			PQsendQueryPrepared(connection->server, name, bound.count, bound.values,
					    bound.lengths, bound.formats, POSTGRES_BINARY),
			(struct command){ handler, context }));
	connection->awaited = true;
	return connection->unanswered->len < UNANSWERED_MAX ? NULL : postgres_wait(connection);
}

struct error *postgres_run(PostgresConnection *connection, const char *sql,
			   struct sql_arguments arguments, sql_row_handler *handler, void *context)
{
	TRY(postgres_queue(connection, sql, arguments, handler, context));
	return postgres_wait(connection);
}

void postgres_end(PostgresConnection *connection, const char *sql)
{
	bool may_fail = connection->awaited;

	for (unsigned i = 0; i < connection->unanswered->len; i++)
		g_array_index(connection->unanswered, struct command, i).handler = NULL;
	error_free(postgres_queue(connection, sql, SQL_NO_ARGS, NULL, NULL)
			   ?: (may_fail ? postgres_wait(connection) : send_queued(connection)));
	connection->awaited = false;
}

bool postgres_is_usable(const PostgresConnection *connection)
{
	struct pollfd socket = { PQsocket(connection->server), POLLRDHUP };

	return !connection->failed && !predates_outage(connection) && poll(&socket, 1, 0) == 0;
}

static void ignore_notice(void *context, const char *message)
{
}

static PGconn *open_server(const char *url)
{
	/* The URL, as dbname, overrides the settings before it. */
	static const char *const settings[][2] = {
		{ "connect_timeout", "5" },  { "target_session_attrs", "read-write" },
		{ "keepalives_idle", "30" }, { "fallback_application_name", "perfleet-collector" },
		{ "dbname", NULL },          { "client_encoding", "UTF8" },
	};
	const char *keys[G_N_ELEMENTS(settings) + 1] = { 0 };
	const char *values[G_N_ELEMENTS(settings) + 1] = { 0 };

	for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
		keys[i] = settings[i][0];
		values[i] = settings[i][1] ?: url;
	}
	return PQconnectdbParams(keys, values, true);
}

struct error *postgres_connect(const struct postgres_options *options,
			       PostgresConnection **connection)
{
	g_autoptr(PostgresConnection) made = g_new0(PostgresConnection, 1);

	made->options = *options;
	made->outages = options->outages ? *options->outages : 0;
	made->statements = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	made->unanswered = commands_new();
	made->server = open_server(options->url);
	if (PQstatus(made->server) != CONNECTION_OK || PQsetnonblocking(made->server, true) != 0 ||
	    !PQenterPipelineMode(made->server))
		return connection_error(made->server);

	const char *encoding = PQparameterStatus(made->server, "server_encoding") ?: "";
	if (!g_str_equal(encoding, "UTF8") && !g_str_equal(encoding, "SQL_ASCII"))
		return error_new(ERROR_FAILED,
				 "catalog: a database in %s cannot hold every name;"
				 " make one with createdb --encoding UTF8",
				 encoding);
	PQsetNoticeProcessor(made->server, ignore_notice, NULL);
	TRY(postgres_run(made, SESSION_SETTINGS, SQL_NO_ARGS, NULL, NULL));
	*connection = g_steal_pointer(&made);
	return NULL;
}

void postgres_close(PostgresConnection *connection)
{
	if (!connection)
		return;
	PQfinish(connection->server);
	g_hash_table_unref(connection->statements);
	g_array_unref(connection->unanswered);
	g_free(connection);
}

/* With an unescaped @ or / in it, a password passes for a host, a port or a database. */
static bool may_hold_password(const PQconninfoOption *option)
{
	if (!option->val)
		return false;
	if (g_str_equal(option->keyword, "port"))
		return option->val[strspn(option->val, "0123456789,")] != '\0';
	return (g_str_equal(option->keyword, "host") || g_str_equal(option->keyword, "dbname")) &&
	       strchr(option->val, '@');
}

struct error *catalog_check_url(const char *url)
{
	if (!g_str_has_prefix(url, "postgresql://") && !g_str_has_prefix(url, "postgres://"))
		return error_new(ERROR_USAGE, "expected postgresql://USER@HOST:PORT/DATABASE");

	/* libpq's own message would quote the URL. */
	PQconninfoOption *options = PQconninfoParse(url, NULL);
	bool valid = options != NULL;

	for (const PQconninfoOption *option = options; valid && option->keyword; option++)
		valid = !may_hold_password(option);
	PQconninfoFree(options);
	if (valid)
		return NULL;
	return error_new(ERROR_USAGE,
			 "the URL is malformed or has an unknown parameter; in a password,"
			 " write @ as %%40, / as %%2F and %% as %%25, or give it in PGPASSWORD");
}
