/* A byte stream produces a document piece by piece, so that it is never in memory whole. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

struct byte_stream {
	const char *content_type;
	const char *file_name; /* to offer it as a download, or NULL */
	/* Appends the next piece, of roughly 64 KiB to 1 MiB, or nothing after the last. */
	struct error *(*next)(void *context, GByteArray *out);
	void (*release)(void *context);
	void *context;
	uint64_t size; /* of all pieces together, or 0 if that is not known */
};
