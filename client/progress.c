#include "client/progress.h"

#include <inttypes.h>
#include <unistd.h>

#include "client/terminal.h"
#include "shared/log.h"

#define WIPE_LINE "\r\033[K"

enum {
	TERMINAL_STEP_US = 250 * 1000,
	LOG_STEP_US = 10 * 1000 * 1000,
};

static void schedule(struct progress *progress, int64_t now_us)
{
	progress->next_us = now_us + (progress->on_terminal ? TERMINAL_STEP_US : LOG_STEP_US);
}

struct progress progress_start(const char *name)
{
	struct progress progress = { name, .start_us = g_get_monotonic_time(),
				     .on_terminal = terminal_is_capable(STDERR_FILENO) };

	schedule(&progress, progress.start_us);
	return progress;
}

static char *progress_text(const struct progress *progress, int64_t now_us)
{
	double seconds = (double)(now_us - progress->start_us) / G_USEC_PER_SEC;
	g_autofree char *done = g_format_size(progress->bytes);
	g_autofree char *all = g_format_size(progress->expected);
	g_autofree char *speed = g_format_size((uint64_t)((double)progress->bytes / seconds));

	if (!progress->bytes)
		return g_strdup_printf("waiting for the collector, %.0f s", seconds);
	if (progress->bytes >= progress->expected)
		return g_strdup_printf("%s, %s/s", done, speed);
	return g_strdup_printf("%s of %s (%" PRIu64 "%%), %s/s", done, all,
			       100 * progress->bytes / progress->expected, speed);
}

void progress_show(struct progress *progress)
{
	int64_t now_us = g_get_monotonic_time();

	if (now_us < progress->next_us)
		return;
	schedule(progress, now_us);

	g_autofree char *text = progress_text(progress, now_us);
	progress->line_is_open = progress->on_terminal;
	if (progress->on_terminal)
		(void)fprintf(stderr, WIPE_LINE "%s: %s", progress->name, text);
	else
		log_info("%s: %s", progress->name, text);
}

void progress_end(struct progress *progress)
{
	if (progress->line_is_open)
		(void)fputs(WIPE_LINE, stderr);
	progress->line_is_open = false;
}
