/*
 * The agent's HTTP client keeps one connection alive, to the first collector that works, and fails
 * over to the next. One thread makes its calls.
 */
#pragma once

#include "agent/delivery/collectors.h"
#include "agent/delivery/payload.h"
#include "shared/clock_exchange.h"

typedef struct client Client;

Client *client_new(Collectors *collectors);
/* Another connection, which starts with the collector that other is using. */
Client *client_new_beside(const Client *other);
/* One that neither keeps nor makes the pauses that collectors ask of uploads. */
Client *client_new_apart(Collectors *collectors);
void client_free(Client *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_free)

enum client_pace {
	CLIENT_PATIENT,
	CLIENT_HURRIED, /* someone is waiting: a silent collector is given up sooner */
	CLIENT_STOPPED, /* calls end at once */
};

/* Any thread may call these two. The bytes are those of all its calls' bodies so far. */
void client_set_pace(Client *client, enum client_pace pace);
uint64_t client_bytes_sent(const Client *client);

struct call {
	const char *method;
	const char *path; /* under API_PREFIX */
	const struct payload *body;
	const char *clock_statement;
	bool body_is_json;
	uint64_t hold_ns;  /* how long the collector may hold it before it answers */
	size_t answer_max; /* 0 for a short answer */
};

struct reply {
	long status;
	GBytes *body;
	uint64_t pause_ns; /* as its Retry-After asks, or 0 */
	json_t *json;      /* NULL unless the body is JSON */
	bool timed;        /* the collector gave its times, so exchange is whole */
	struct clock_exchange exchange;
};

void reply_clear(struct reply *reply);
typedef struct reply Reply;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reply, reply_clear)

/* Fails if no answer came. Any answer, of any status, is a success. */
struct error *client_call(Client *client, const struct call *call, struct reply *reply);

/* The code in a collector's error answer, or NULL if it is none. */
const char *reply_error_code(const struct reply *reply);

/* Whether a collector says that it will never take what was sent. */
bool reply_is_refusal(const struct reply *reply);

/* Whether the failure may lie in what was sent, so that something else could get through. */
bool reply_blames_content(const struct reply *reply);

/*
 * Says why the reply is not the one that was hoped for: an ERROR_DENIED for a refused token.
 * Unless it is a refusal, the next call goes to the next collector.
 */
struct error *client_reject(Client *client, const struct reply *reply)
	__attribute__((returns_nonnull));

/* Closes the connection. The next call opens another. */
void client_hang_up(Client *client);
