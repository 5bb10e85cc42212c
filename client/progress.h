/* Tells on standard error how far a download is, once it takes long. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
	const char *name;
	uint64_t bytes;
	uint64_t expected; /* 0 if unknown */
	int64_t start_us, next_us;
	bool on_terminal, line_is_open;
};

struct progress progress_start(const char *name);

/* Call it often. On a terminal it rewrites one line; elsewhere it adds one now and then. */
void progress_show(struct progress *progress);

/* Takes that line away. */
void progress_end(struct progress *progress);
