/*
 * What the reader of a download believes of its threads, and the records that change it.
 *
 * A download does not repeat the hosts' MMAP2 records. Each chunk is understood alone, as the API
 * understands it, and just before a sample the reader is told what it lacks to name it alike. So
 * no gap, reused pid or second agent can leave it with a wrong name.
 *
 * Every function appends to out, at origin's time, about origin's thread.
 */
#pragma once

#include "shared/perf/sideband.h"

typedef struct viewer Viewer;

Viewer *viewer_new(void);
void viewer_free(Viewer *viewer);

/* Changes whenever an answer of viewer_name() may have ceased to hold. Never 0. */
uint64_t viewer_epoch(const Viewer *viewer);

/*
 * Makes sure that the reader has the thread, under this name. Returns the life of its process: a
 * number that stays while the reader keeps every mapping that it was told. Never 0.
 */
uint64_t viewer_name(Viewer *viewer, const struct origin *origin, const char *comm, bool exec,
		     GByteArray *out);

/*
 * Both are for a thread that was named in this epoch. They return false, and tell nothing, if the
 * reader has something else there: the process then needs viewer_restart().
 */
bool viewer_map(Viewer *viewer, const struct origin *origin, const struct mmap_record *mmap,
		GByteArray *out);
bool viewer_is_unmapped(const Viewer *viewer, const struct origin *origin, uint64_t address);

/* Has the next viewer_name() start the process afresh. perf can drop mappings in no other way. */
void viewer_restart(Viewer *viewer, uint32_t pid);

/*
 * For readers that keep a process's mappings across a restart. AutoFDO's does, and aborts on a new
 * mapping that splits an old one inside a page, as those of JIT code do.
 */
void viewer_unmap_all(const struct origin *origin, GByteArray *out);

/* A real FORK or EXIT. */
void viewer_fork(Viewer *viewer, const struct origin *origin, uint32_t parent_pid,
		 uint32_t parent_tid, GByteArray *out);
void viewer_exit(Viewer *viewer, const struct origin *origin, uint32_t parent_pid,
		 uint32_t parent_tid, GByteArray *out);

/* Returns the id under which the reader knows the cgroup: its own, if that is free. */
uint64_t viewer_cgroup(Viewer *viewer, const struct origin *origin,
		       const struct cgroup_record *cgroup, GByteArray *out);

/* Forgets all threads if they have come to take too much memory. They are told again as needed. */
void viewer_trim(Viewer *viewer);

size_t viewer_memory(const Viewer *viewer);
