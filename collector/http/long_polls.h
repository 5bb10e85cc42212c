/*
 * Holds requests until they have an answer. They are suspended connections, and one thread watches
 * them all. Thread-safe.
 */
#pragma once

#include "collector/http/request.h"

typedef struct long_polls LongPolls;

enum {
	POLL_OVERDUE_AFTER_US = 2 * G_USEC_PER_SEC /* from its time-out */
};

enum poll_occasion {
	POLL_MAY_WAIT,  /* it has just come, or long_polls_check() was called */
	POLL_TIMED_OUT, /* it should be answered, and is asked again and again */
	POLL_OVERDUE,   /* it must be answered now */
};

struct long_poll {
	/* Replies, and returns true; or returns false to go on waiting. It must not block. */
	bool (*answer)(Request *request, void *context, enum poll_occasion occasion);
	/* Frees context. hung_up tells that the client did not wait for its answer. */
	void (*release)(void *context, bool hung_up);
	void *context;
	int64_t hold_us; /* until it times out */
};

LongPolls *long_polls_new(void);

/* Refuses the polls that wait, and all later ones. */
void long_polls_stop(LongPolls *polls);
void long_polls_free(LongPolls *polls);

/* For the handler of a route with long_poll set, which then returns NULL. Drops the body. */
void request_hold(Request *request, const struct long_poll *poll);

/* Has every waiting poll asked for its answer again, soon. */
void long_polls_check(LongPolls *polls);

/* Has one waiting poll refused, to free its connection. */
void long_polls_shed(LongPolls *polls);

unsigned long_polls_count(const LongPolls *polls);
