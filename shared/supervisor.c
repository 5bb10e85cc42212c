#include "shared/supervisor.h"

#include <systemd/sd-daemon.h>

#include "shared/log.h"

static void notify(const char *state)
{
	int result = sd_notify(0, state);
	if (result < 0)
		log_as_warning(error_errno(-result, "notifying systemd through $NOTIFY_SOCKET"));
}

void supervisor_ready(const char *status)
{
	/* A status quotes users' text, and each line is an assignment of its own. */
	g_autofree char *line = g_strdelimit(g_strdup(status), "\r\n", ' ');
	g_autofree char *state = g_strconcat("READY=1\nSTATUS=", line, NULL);
	notify(state);
}

void supervisor_stopping(void)
{
	notify("STOPPING=1");
}
