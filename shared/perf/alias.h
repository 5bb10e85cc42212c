/*
 * perf tells some code apart by name alone. In a download of many hosts such code goes by an alias
 * that holds its module's id, and an import takes the alias off again. The caller frees each name.
 */
#pragma once

#include "shared/perf/sideband.h"

/* What perf calls a kernel module: "[snd_hda]" for "/lib/modules/6.1/snd-hda.ko.xz". */
char *kernel_module_name(const char *path);

/* For a kernel image or module: a path that perf shows as [kernel-ID] or [NAME-ID]. */
char *kernel_alias(const char *path, const struct module_id *module);

/* For a process's mapping: another path, with the same last part. */
char *file_alias(const char *path, const struct module_id *module);

/* If mmap has an alias, gives it back its own path, and returns that. Else NULL. */
char *mmap_record_unalias(struct mmap_record *mmap);
