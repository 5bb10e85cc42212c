/* What a CPU-wide clock asks of the kernel, so that idling can be told from work. */
#pragma once

#include "agent/capture/event_spec.h"

/* Changes the attrs of a finished group of struct event_spec. */
void idle_plan_group(GPtrArray *group);
