/* Shows a progress line on standard error, if that is a terminal. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct progress {
	const char *step;
	uint64_t total;
	uint64_t next_shown; /* the line changes when this much is done */
	bool on_screen;
} Progress;

Progress progress_begin(const char *step, uint64_t total);
void progress_update(Progress *progress, uint64_t done);

/* Wipes the line. */
void progress_end(Progress *progress);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Progress, progress_end)
