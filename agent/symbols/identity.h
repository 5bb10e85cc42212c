/* The module id of a file: its build-id, or else a hash of its content. */
#pragma once

#include "shared/perf/sideband.h"

/* Unidentified for what is no ELF file, or has no build-id and is too large to hash. */
struct module_id identity_of_file(int fd);

/* Remembers the ids of recently seen files. */
typedef struct identities Identities;
Identities *identities_new(void);
void identities_free(Identities *identities);

/* The id of what a record without one maps, in a process of this host. */
struct module_id identities_find(Identities *identities, const struct mmap_record *mmap);

/* Lets go of the files that were not used lately. True if it still holds some. */
bool identities_sweep(Identities *identities);

struct wanted_module {
	const struct module_id *module;
	Identities *identities; /* spares hashing a file again; NULL on other threads */
};

/* A file_test, whose context is a struct wanted_module. */
bool file_holds_module(void *context, int fd);

/* A file_test: whether fd is the inode that its context, a struct mmap_record, names. */
bool file_is_mapped(void *context, int fd);
