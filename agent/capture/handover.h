/*
 * Gives every thread of a running recording the new counters of a reload, while the threads go on
 * forking. A child inherits only what its parent had when the fork began.
 */
#pragma once

#include "agent/capture/stream.h"

/*
 * Returns once every thread that stream follows, and every later one, has next's counters. The
 * stream goes on meanwhile. A failure to open them is put in *refusal.
 */
struct error *handover_attach(Counters *next, Stream *stream, struct error **refusal);
