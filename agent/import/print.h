/* Records as lines of text for `dump`. */
#pragma once

#include <stdio.h>

#include "shared/perf/record.h"

/* Control characters, backslashes and bytes that are not UTF-8 come out as \xNN. */
void print_escaped(FILE *out, const char *text);

void print_event_name(FILE *out, const struct event *event);
void print_event(FILE *out, const struct event *event);

/* One line, and one more for each entry of an ID_INDEX. */
struct error *print_record(FILE *out, const EventTable *events, const struct record *record);
