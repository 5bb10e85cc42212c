/* Takes the fingerprint of a recording while it is read: see shared/chunk/fingerprint.h. */
#pragma once

#include "agent/import/recording.h"
#include "shared/chunk/fingerprint.h"

typedef struct fingerprinter Fingerprinter;

Fingerprinter *fingerprinter_new(const Recording *recording);
void fingerprinter_free(Fingerprinter *fingerprinter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fingerprinter, fingerprinter_free)

/* For each record that recording_read() visits. */
void fingerprinter_add(Fingerprinter *fingerprinter, const struct record *record);

/* Works once. NULL for a recording without samples, of which nothing can count twice. */
Fingerprint *fingerprinter_finish(Fingerprinter *fingerprinter);
