/*
 * Finds the slips in a selection: a time, and names and values of labels, that no host has. They
 * keep their meaning, so the answer alone would pass for that of an idle fleet, or for filtered.
 */
#pragma once

#include "collector/query/selection.h"

typedef struct slips Slips;

Slips *slips_new(const struct selection *selection);
void slips_free(Slips *slips);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Slips, slips_free)

/* Whether name is a key of reports that a frame has, and a sample has not: dso, symbol, ... */
bool key_is_of_frames(const char *name);

/* For every stream of the selection's time, whether the selection takes it or not. */
void slips_see_stream(Slips *slips, const char *host, json_t *labels);

/* Adds a sentence for each slip. Returns whether one of them leaves out every stream. */
bool slips_describe(const Slips *slips, GPtrArray *warnings);
