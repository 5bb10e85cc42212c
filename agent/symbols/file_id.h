/*
 * Computes and caches the module id of a file, which is its build-id, or else a hash of its
 * content.
 */
#pragma once

#include "shared/perf/sideband.h"

/* Unidentified for what is no ELF file, or has no build-id and is too large to hash. */
struct module_id file_id_read(int fd);

/* Remembers the ids of recently seen files. */
typedef struct file_id_cache FileIdCache;
FileIdCache *file_id_cache_new(void);
void file_id_cache_free(FileIdCache *id_cache);

/* The id of what a record without one maps, in a process of this host. */
struct module_id file_id_cache_find(FileIdCache *id_cache, const struct mmap_record *mmap);

/* Lets go of the files that were not used lately. True if it still holds some. */
bool file_id_cache_close_idle(FileIdCache *id_cache);

struct wanted_module {
	const struct module_id *module;
	FileIdCache *id_cache; /* spares hashing a file again; NULL on other threads */
};

/* A file_test, whose context is a struct wanted_module. */
bool file_holds_module(void *context, int fd);

/* A file_test: whether fd is the inode that its context, a struct mmap_record, names. */
bool file_is_mapped(void *context, int fd);
