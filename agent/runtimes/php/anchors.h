/* Pairs PHP's frames with the native frames that run them. */
#pragma once

#include "agent/runtimes/php/build.h"

/* As anchor() in runtime.h. It also puts delegating generators in order, and drops the marks. */
void php_set_anchors(const struct php_build *build, uint64_t bias, struct sampled_frames *frames);
