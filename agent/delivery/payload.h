/*
 * A payload refers to bytes that are to be stored or sent. They are in memory, or in a file when
 * they may be many.
 */
#pragma once

#include "shared/files.h"

struct payload {
	const uint8_t *data; /* NULL if they are in fd */
	int fd;
	uint64_t size;
};

static inline struct payload payload_of_span(struct span span)
{
	return (struct payload){ .data = span.data, .fd = -1, .size = span.size };
}

static inline struct error *payload_read(const struct payload *payload, uint64_t offset, void *out,
					 size_t size)
{
	if (!payload->data)
		return fd_read_at(payload->fd, offset, out, size, "a symbol file");
	memcpy(out, payload->data + offset, size);
	return NULL;
}
