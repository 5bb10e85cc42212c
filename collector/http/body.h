/* Receiving the bodies of requests, within bounds. Each call may refuse the request. */
#pragma once

#include "collector/http/request.h"

/* What the bodies of all requests hold. */
struct body_store {
	const char *directory; /* for those that go to a file */
	struct store *owner;   /* who grants those their room, or NULL */
	_Atomic uint64_t memory;
	_Atomic unsigned files;
};

/* Whether the headers announce a body. */
bool body_is_expected(const Request *request);

void body_begin(struct body_store *store, Request *request);

/* What a refused request goes on to send is dropped. False once even that is too much. */
bool body_append(struct body_store *store, Request *request, struct span data);

/* The room that an upload's file holds. */
struct reservation *body_room(const Request *request);

/* Answers 429, for a body that the store will soon have room for. */
void body_put_off(Request *request, const struct error *why);

/* Safe to repeat, and on any thread. */
void body_release(struct body_store *store, Request *request);
