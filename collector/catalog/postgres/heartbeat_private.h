/* A thread reads the server's clock every second, which gives fleet time and detects outages. */
#pragma once

#include "collector/catalog/postgres/connection_private.h"

typedef struct postgres_heartbeat PostgresHeartbeat;

/* Fails if the server cannot be reached now. url outlives the heartbeat. */
struct error *postgres_heartbeat_start(const char *url, PostgresHeartbeat **heartbeat);
void postgres_heartbeat_free(PostgresHeartbeat *heartbeat);

/* As catalog_now(). It never waits for the server. */
int64_t postgres_heartbeat_now(PostgresHeartbeat *heartbeat, int64_t *error_ns);

/* ERROR_UNAVAILABLE, with the cause, during an outage. */
struct error *postgres_heartbeat_check(PostgresHeartbeat *heartbeat);

/* The count of outages so far, for struct postgres_options. */
const atomic_uint *postgres_heartbeat_outages(PostgresHeartbeat *heartbeat);
