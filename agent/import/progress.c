#include "agent/import/progress.h"

#include <stdio.h>
#include <unistd.h>

#define ERASE_LINE "\033[K"

Progress progress_begin(const char *step, uint64_t total)
{
	Progress progress = { step, MAX(total, 1), isatty(STDERR_FILENO) ? 0 : UINT64_MAX };
	progress_update(&progress, 0);
	return progress;
}

void progress_update(Progress *progress, uint64_t done)
{
	if (done < progress->next_shown)
		return;
	/* The cursor goes back to the start, so that a warning overwrites the line. */
	fprintf(stderr, ERASE_LINE "%s: %u%%\r", progress->step,
		(unsigned)(100 * done / progress->total));
	progress->next_shown = done + progress->total / 100 + 1;
	progress->on_screen = true;
}

void progress_end(Progress *progress)
{
	if (progress->on_screen)
		fputs(ERASE_LINE, stderr);
	progress->on_screen = false;
}
