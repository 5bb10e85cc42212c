/*
 * Attaches the new counters of a reload to every thread of a running recording, while the threads
 * go on forking. A child inherits only the counters that its parent had when the fork began. The
 * old stream's FORK records tell which children did inherit, so unlike counters_attach_processes(),
 * which has no records to go by, this gives few threads a second set.
 */
#pragma once

#include "agent/record/stream.h"

/*
 * Returns once every thread that stream follows, and every later one, has next's counters. The
 * stream goes on meanwhile. A failure to open them is put in *refusal.
 */
struct error *reload_attach_threads(Counters *next, Stream *stream, struct error **refusal);
