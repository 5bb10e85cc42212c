/*
 * A clock exchange is a request that also measures a host's boot clock against fleet time. This
 * module keeps their history, and formats and parses their HTTP headers.
 */
#pragma once

#include "shared/chunk/envelope.h"

/* Times in an exchange lie from 0 up to here (the year 2116), so that no difference overflows. */
#define CLOCK_TIME_MAX ((INT64_C(1) << 62) - 1)

enum {
	CLOCK_HISTORY_MAX = 32,
	CLOCK_STATEMENT_MAX_SIZE = 4096,
};

/* The collector widens its two times by its own error, so they are bounds and not readings. */
struct clock_exchange {
	int64_t sent;     /* boot clock: the request left no earlier */
	int64_t arrived;  /* fleet time: it arrived no later */
	int64_t departed; /* fleet time: the reply left no earlier */
	int64_t answered; /* boot clock: it arrived no later */
};

/* The time on the way, there and back: twice the error that this exchange alone leaves. */
static inline int64_t clock_exchange_delay(const struct clock_exchange *exchange)
{
	return (exchange->arrived - exchange->sent) - (exchange->departed - exchange->answered);
}

/* Exchanges of one boot, oldest first. */
struct clock_history {
	unsigned count;
	struct clock_exchange exchanges[CLOCK_HISTORY_MAX + 1]; /* one spare, for adding */
};

/*
 * Adds an exchange, unless it is there or contradicts itself. Past limit, the slower of two close
 * exchanges goes, so that the history is dense near its end and still reaches far back.
 */
void clock_history_add(struct clock_history *history, const struct clock_exchange *exchange,
		       unsigned limit);

/* What a request says of the boot that recorded its chunk. */
struct clock_statement {
	char boot_id[BOOT_ID_MAX + 1];
	bool running; /* the boot is the present one, and these were read together just now: */
	int64_t boot_ns, wall_ns;
	struct clock_history history;
};

/* "boot=ID now=BOOT,WALL exchange=SENT,ARRIVED,DEPARTED,ANSWERED ...". The caller frees it. */
char *clock_statement_format(const struct clock_statement *statement);

/* Passes over fields that it does not know. */
struct error *clock_statement_parse(const char *text, struct clock_statement *statement);

/* The collector's two times of an exchange. The caller frees it. */
char *clock_reply_format(int64_t arrived, int64_t departed);
bool clock_reply_parse(const char *text, struct clock_exchange *exchange);
