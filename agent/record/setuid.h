/*
 * Reattaches counters to processes that lost them. The kernel removes a task's counters when it
 * runs a set-user-id program, or one with file capabilities. The side-band records that were missed
 * meanwhile are synthesized.
 */
#pragma once

#include "agent/record/stream.h"

/* Handles the processes that the task filter has reported. Call it before the stream advances. */
struct error *setuid_reattach(Counters *counters, Stream *stream);
