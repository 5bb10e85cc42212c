/*
 * Computes the exponential backoff after failed requests: when to retry, and when to give up. Times
 * are in nanoseconds.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct backoff {
	unsigned collectors; /* a round tries each once, without a pause */
	bool hurried;        /* someone is waiting: pauses are short, and trying has an end */
	bool catching_up; /* a collector works, and has only too much to do: a hurry lasts longer */
	unsigned failures; /* in a row */
	uint64_t first_failure;
	uint64_t retry_at;
	bool given_up;
};

/* quiet_until is the time before which no collector takes requests. */
void backoff_fail(struct backoff *backoff, uint64_t now, uint64_t quiet_until);

/* Forgets the failures. */
void backoff_reset(struct backoff *backoff);
