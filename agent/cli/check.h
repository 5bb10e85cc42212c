/*
 * Implements `perfleet-agent check`, which says what this host can record and how to enable the
 * rest.
 */
#pragma once

#include "agent/record/settings.h"

/* Fails if nothing can be recorded, or not the events and target that settings name. */
struct error *check_run(const struct record_settings *settings);
