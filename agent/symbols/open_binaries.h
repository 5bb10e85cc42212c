/*
 * Holds newly mapped binaries open in case they are sampled. Samples are read up to a second late,
 * and by then a short program may have ended and been deleted.
 */
#pragma once

#include "agent/symbols/binary.h"
#include "agent/symbols/file_id.h"

typedef struct open_binaries OpenBinaries;

OpenBinaries *open_binaries_new(FileIdCache *id_cache);
void open_binaries_free(OpenBinaries *open_binaries);

/* Does nothing if the module is held already. If too many are, the oldest is closed. */
void open_binaries_add(OpenBinaries *open_binaries, const struct mmap_record *mmap, bool untrusted);

/* Whether the module was mapped a moment ago, and yet its file is not held. */
bool open_binaries_missed(OpenBinaries *open_binaries, const struct module_id *module);

/* The caller closes its fd, which is -1 if the module is not held. */
struct binary open_binaries_take(OpenBinaries *open_binaries, const struct module_id *module);

/* A second descriptor of a held module, if that still passes test. */
bool open_binaries_dup(OpenBinaries *open_binaries, const struct module_id *module,
		       const struct file_test *test, struct binary *binary);

/* Closes the old ones, since an open file keeps its file system mounted. True if any are left. */
bool open_binaries_close_old(OpenBinaries *open_binaries, uint64_t time);
