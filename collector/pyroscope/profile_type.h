/* An event as Pyroscope names it: NAME:SAMPLE_TYPE:UNIT:PERIOD_TYPE:PERIOD_UNIT. */
#pragma once

#include "shared/error.h"

/* The caller frees it. */
char *profile_type_of_event(const char *event);

/* Only the name counts. */
struct error *profile_type_event(const char *type, char **event);
