/* What `dump` ends with: records by type, samples and periods by event, and loss. */
#pragma once

#include <stdio.h>

#include "shared/perf/record.h"

typedef struct totals Totals;

Totals *totals_new(const EventTable *events);
void totals_free(Totals *totals);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Totals, totals_free)

struct error *totals_add(Totals *totals, const struct record *record);
void totals_print(const Totals *totals, FILE *out);
