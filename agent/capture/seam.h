/*
 * Keeps a reload from losing the one hit that spans its instant. While both sets of counters run,
 * an event at period 1 gives two samples a hit, and the kernel serves the newer counter first. So
 * the new one's sample can lie before the instant and the old one's after it, where no stream
 * would take either.
 */
#pragma once

#include "agent/capture/stream.h"

/* As stream_finish(). Leaves the samples of such hits for the stream of next to take in. */
struct error *seam_finish_stream(Stream *stream, const Counters *previous, const Counters *next,
				 uint64_t end);
