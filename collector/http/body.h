/* Receives the bodies of requests into memory or a file, within limits on size and number. */
#pragma once

#include "collector/http/request.h"

/* The memory and the files that all bodies in flight take together. */
struct body_buffers {
	const char *directory; /* of the files */
	_Atomic uint64_t memory;
	_Atomic unsigned files;
};

/* Whether the headers announce a body. */
bool body_is_expected(const Request *request);

/*
 * Both may refuse the request, and the rest of its body is then dropped. body_append() returns
 * false once that rest is too long to wait for.
 */
void body_begin(struct body_buffers *buffers, Request *request);
bool body_append(struct body_buffers *buffers, Request *request, struct span data);

/* May be called repeatedly, and on any thread. */
void body_release(struct body_buffers *buffers, Request *request);
