/*
 * Runs the main loop of `perfleet-agent record`, which polls for records, chunk deadlines, signals
 * and changes of the host, and calls the session for each.
 */
#pragma once

#include "agent/record/settings.h"

/* Reads the settings again at SIGHUP. The answer is borrowed until the next call. */
typedef struct error *settings_reloader(void *context, const struct record_settings **settings);

/* *status is the command's exit status, or 0. */
struct error *recorder_run(const struct record_settings *settings, settings_reloader *reload,
			   void *context, int *status);
