/*
 * Converts between events and Pyroscope's profile types, which read
 * NAME:SAMPLE_TYPE:UNIT:PERIOD_TYPE:PERIOD_UNIT.
 */
#pragma once

#include "shared/error.h"

/* The caller frees it. */
char *profile_type_of_event(const char *event);

/* Finds the event from the type's NAME alone. The caller frees *event. */
struct error *profile_type_event(const char *type, char **event);
