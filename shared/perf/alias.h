/*
 * Makes and removes aliases for the paths of code. perf tells some code apart by name alone, so in
 * a download of many hosts such code goes by an alias that holds its module's id. An import takes
 * the alias off again. The caller frees each name.
 */
#pragma once

#include "shared/perf/sideband.h"

/* What perf calls a kernel module: "[snd_hda]" for "/lib/modules/6.1/snd-hda.ko.xz". */
char *kernel_module_name(const char *path);

/* For a kernel image or module: a path that perf report shows as [kernel-ID] or [NAME-ID]. */
char *kernel_alias(const char *path, const struct module_id *module);

/* For a process's mapping: another path, with the same last part. */
char *file_alias(const char *path, const struct module_id *module);

/* What is added to a file's offsets to tell it from another of its name. Past any real offset. */
uint64_t offset_alias(const struct module_id *module);

/* Gives mmap back its own offset and path. Returns the path if it had an alias, else NULL. */
char *mmap_record_unalias(struct mmap_record *mmap);
