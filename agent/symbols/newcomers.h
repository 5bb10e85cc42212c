/*
 * Binaries that were mapped a moment ago, held open in case they are sampled. Samples are read up
 * to a second late, and by then a short program may have ended and been deleted.
 */
#pragma once

#include "agent/symbols/binary.h"
#include "agent/symbols/identity.h"

typedef struct newcomers Newcomers;

Newcomers *newcomers_new(Identities *identities);
void newcomers_free(Newcomers *newcomers);

/* Does nothing if the module is held already. If too many are, the oldest gives way. */
void newcomers_add(Newcomers *newcomers, const struct mmap_record *mmap, bool suspect);

/* Whether the module was mapped a moment ago, and yet its file is not held. */
bool newcomers_came_late(Newcomers *newcomers, const struct module_id *module);

/* The caller closes its fd, which is -1 if the module is not held. */
struct binary newcomers_take(Newcomers *newcomers, const struct module_id *module);

/* A second descriptor of a held module, if that still passes test. */
bool newcomers_lend(Newcomers *newcomers, const struct module_id *module,
		    const struct file_test *test, struct binary *binary);

/* Closes the old ones, since an open file keeps its file system mounted. True if any are left. */
bool newcomers_sweep(Newcomers *newcomers);
