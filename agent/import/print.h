/* Prints records, events and their totals as lines of text, for `dump`. */
#pragma once

#include <stdio.h>

#include "shared/perf/record.h"

/* Control characters, backslashes and bytes that are not UTF-8 come out as \xNN. */
void print_escaped(FILE *out, const char *text);

void print_event_name(FILE *out, const struct event *event);
void print_event(FILE *out, const struct event *event);

/* One line, and one more for each entry of an ID_INDEX. */
struct error *print_record(FILE *out, const EventTable *events, const struct record *record);

/* Sums up records by type, samples and periods by event, and loss. */
typedef struct dump_totals DumpTotals;

DumpTotals *dump_totals_new(const EventTable *events);
void dump_totals_free(DumpTotals *totals);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DumpTotals, dump_totals_free)

struct error *dump_totals_add(DumpTotals *totals, const struct record *record);
void dump_totals_print(const DumpTotals *totals, FILE *out);
