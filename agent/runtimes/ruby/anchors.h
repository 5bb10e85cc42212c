/* Tells which native frame runs each of Ruby's frames. */
#pragma once

#include "agent/runtimes/ruby/build.h"

/* Also drops the markers, and frames that the sampled thread does not run. */
void ruby_set_anchors(const struct ruby_build *build, uint64_t bias, struct sampled_frames *frames);
