/*
 * Defines the names that the agent and the collector agree on. docs/internals/delivery.md describes
 * their use.
 */
#pragma once

#define API_PREFIX "/api/v1/"

/* In a request: the host's clocks and its latest exchanges, as clock_statement_format() has it. */
#define CLOCK_REQUEST_HEADER "Perfleet-Clock"

/* In a reply: "ARRIVED,DEPARTED" in fleet time. The probe's JSON repeats it under this key. */
#define CLOCK_REPLY_HEADER "Perfleet-Time"
#define CLOCK_REPLY_KEY "exchange"

/* How long an agent's lease on the upload of a symbol file lasts, unless it is renewed. */
#define UPLOAD_LEASE_SECONDS 10

/* As the header Connection, which proxies drop, it shows that a request has passed none. */
#define DIRECT_CONNECTION "direct"
