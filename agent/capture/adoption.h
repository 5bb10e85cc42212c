/*
 * The kernel takes a task's counters away when it runs a set-user-id program, or one with file
 * capabilities. This gives it new ones, and tells the stream what it missed meanwhile.
 */
#pragma once

#include "agent/capture/stream.h"

/* Adopts the processes that the target's filter has reported. Call it before the stream advances.
 */
struct error *adoption_take_detached(Counters *counters, Stream *stream);
