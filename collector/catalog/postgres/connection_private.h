/*
 * A connection to PostgreSQL that keeps its prepared statements, and sends many of them in one
 * round trip. One thread at a time uses it. Its errors never quote the password.
 */
#pragma once

#include <stdatomic.h>

#include "collector/catalog/sql_private.h"

typedef struct postgres_connection PostgresConnection;

struct postgres_options {
	const char *url;
	int64_t timeout_us; /* for the server to say anything */
	/* May be NULL. A connection that was made before this last changed stops waiting. */
	const atomic_uint *outages;
};

struct error *postgres_connect(const struct postgres_options *options,
			       PostgresConnection **connection);
void postgres_close(PostgresConnection *connection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PostgresConnection, postgres_close)

/* As transaction_queue() and transaction_wait(). A failed statement ends the connection. */
struct error *postgres_queue(PostgresConnection *connection, const char *sql,
			     struct sql_arguments arguments, sql_row_handler *handler,
			     void *context);
struct error *postgres_wait(PostgresConnection *connection);

/* Queues the statement, and waits. */
struct error *postgres_run(PostgresConnection *connection, const char *sql,
			   struct sql_arguments arguments, sql_row_handler *handler, void *context);

/*
 * Ends a transaction with sql, and calls no handler any more. If nothing else is unanswered, the
 * answer is left for the connection's next use.
 */
void postgres_end(PostgresConnection *connection, const char *sql);

/* False if it has failed, or the server has hung up. */
bool postgres_is_usable(const PostgresConnection *connection);
