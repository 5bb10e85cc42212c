/* Finds the native frame of each Python frame whose anchor the BPF program could not know. */
#pragma once

#include "agent/runtimes/cpython/build.h"

/* As a runtime's anchor. */
void cpython_set_anchors(const struct cpython_build *build, uint64_t bias,
			 struct sampled_frames *frames);
