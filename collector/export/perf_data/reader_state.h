/*
 * Tracks which threads, mappings and cgroups the reader of a download (perf) has been told of, and
 * writes the records that bring it up to date.
 *
 * A download does not repeat the hosts' MMAP2 records. Each chunk is interpreted alone, as in a
 * query, and just before a sample the download announces what the reader lacks to name it the same
 * way. So no gap, reused pid or second agent can leave the reader with a wrong name.
 *
 * Every function appends to out, with the time and thread in sample_id.
 */
#pragma once

#include "shared/perf/sideband.h"

typedef struct reader_state ReaderState;

/* For the parts of a wide download, which introduce the same processes again and again. */
struct reader_options {
	bool clears_processes; /* each is introduced after a reader_state_unmap_all() */
	/* The idle task is their parent, since an import cuts a chunk at a FORK without one. */
	bool forks_from_idle;
};

ReaderState *reader_state_new(struct reader_options options);
void reader_state_free(ReaderState *reader);

/* Changes whenever an answer of reader_state_name_thread() may have ceased to hold. Never 0. */
uint64_t reader_state_epoch(const ReaderState *reader);

/*
 * Makes sure that the reader has the thread, under this name. Returns the generation of its
 * process: a number that stays while the reader keeps every mapping that it was told. Never 0.
 */
uint64_t reader_state_name_thread(ReaderState *reader, const struct sample_id *sample_id,
				  const char *comm, bool exec, GByteArray *out);

/*
 * Both are for a thread that was named in this epoch. They return false, and write nothing, if the
 * reader has something else there: the process then needs reader_state_restart().
 */
bool reader_state_map(ReaderState *reader, const struct sample_id *sample_id,
		      const struct mmap_record *mmap, GByteArray *out);
bool reader_state_is_unmapped(const ReaderState *reader, const struct sample_id *sample_id,
			      uint64_t address);

/*
 * Makes the next reader_state_name_thread() start the process afresh. perf can drop mappings in no
 * other way.
 */
void reader_state_restart(ReaderState *reader, uint32_t pid);

/*
 * Replaces all of a process's mappings, for readers that keep them across a restart. AutoFDO's
 * does, and aborts on a new mapping that splits an old one inside a page, as those of JIT code do.
 */
void reader_state_unmap_all(const struct sample_id *sample_id, GByteArray *out);

/* These two pass on a FORK or an EXIT that the host has recorded. */
void reader_state_fork(ReaderState *reader, const struct sample_id *sample_id, uint32_t parent_pid,
		       uint32_t parent_tid, GByteArray *out);
void reader_state_exit(ReaderState *reader, const struct sample_id *sample_id, uint32_t parent_pid,
		       uint32_t parent_tid, GByteArray *out);

/* Returns the id under which the reader knows the cgroup: its own, if that is free. */
uint64_t reader_state_cgroup(ReaderState *reader, const struct sample_id *sample_id,
			     const struct cgroup_record *cgroup, GByteArray *out);

/* Forgets all threads if they have come to take too much memory. They are told again as needed. */
void reader_state_trim(ReaderState *reader);

size_t reader_state_memory(const ReaderState *reader);
