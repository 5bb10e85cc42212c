/* Pairs PHP's frames with the native frames that run them. */
#pragma once

#include "agent/runtimes/php/build.h"

/*
 * As anchor() in runtime.h. It also puts delegating generators in order, and drops the marks. With
 * is_cut, the outermost PHP frames are missing.
 */
void php_set_anchors(const struct php_build *build, uint64_t bias, bool is_cut,
		     struct sampled_frames *frames);
