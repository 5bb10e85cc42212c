/*
 * Resolves paths within the root directory of a process. A container chooses its symbolic links, so
 * none of them, and no "..", leads out of its root.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Two containers on one directory differ in their mounts. */
struct root_id {
	uint64_t mount, device, inode;
};

/* A pid of 0 is the agent. False if the process is gone or hidden. */
bool root_id_of(pid_t pid, struct root_id *id);

static inline bool root_ids_equal(const struct root_id *a, const struct root_id *b)
{
	return a->mount == b->mount && a->device == b->device && a->inode == b->inode;
}

/* A descriptor for root_resolve(), or -1. */
int root_open(pid_t pid, struct root_id *id);

/* Is shown each entry on the way, before it is looked up. A change of any may change the result. */
typedef void entry_visitor(void *context, int directory, const char *name);

/*
 * An O_PATH descriptor of what path leads to, or -1. Then *resolved is its path without symbolic
 * links, which the caller frees. visit and resolved may be NULL.
 */
int root_resolve(int root, const char *path, entry_visitor *visit, void *context, char **resolved);

/* Opens the file behind such a descriptor for reading. -1 unless it is a regular file. */
int root_open_regular(int handle);

/* The path that leads the agent to its own descriptor. The caller frees it. */
char *descriptor_path(int fd);
