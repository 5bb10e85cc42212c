/* Keeps asking the server for the time: that gives fleet time, and tells when the server is gone.
 */
#pragma once

#include "collector/store/postgres/connection.h"

typedef struct postgres_watch PostgresWatch;

/* Fails if the server cannot be reached now. url outlives the watch. */
struct error *postgres_watch_start(const char *url, PostgresWatch **watch);
void postgres_watch_free(PostgresWatch *watch);

/* As catalog_now(). It never waits for the server. */
int64_t postgres_watch_now(PostgresWatch *watch, int64_t *error_ns);

/* Why the server is out of reach, if it is. */
struct error *postgres_watch_check(PostgresWatch *watch);

/* For postgres_options. */
const atomic_uint *postgres_watch_outages(PostgresWatch *watch);
