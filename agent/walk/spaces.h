/* Keeps the slots of the address spaces that the BPF programs know, and binds processes to them. */
#pragma once

#include "agent/runtimes/attachment.h"
#include "agent/walk/programs.h"

/* The agent's side of a space. */
struct space_slot {
	struct space *space;
	uint32_t pid;             /* of the process that it was made for */
	uint64_t serial, version; /* that process's; 0 if they were those of an earlier stream */
	uint64_t bound_at;
	Attachment *attachment; /* or NULL */
	bool used;              /* by a sample, since the search for a free slot last passed */
};

typedef struct spaces Spaces;

Spaces *spaces_new(const struct walk_maps *maps);
void spaces_free(Spaces *spaces);

/* NULL if its slot has been taken over. */
struct space_slot *spaces_find(Spaces *spaces, uint32_t id);

/* The last that was made for this pid, and for this very process; or NULL. */
struct space_slot *spaces_find_pid(Spaces *spaces, uint32_t pid);
struct space_slot *spaces_find_own(Spaces *spaces, const struct process *process);

/* Takes a slot that has been idle, which makes all pointers to slots stale. */
struct space_slot *spaces_add(Spaces *spaces, const struct process *process,
			      const struct space *content, Attachment *attachment);

/* Makes the process walk by this space, until it runs another program. */
void spaces_bind(Spaces *spaces, struct space_slot *slot, int pidfd);

/* Call it when the serials and versions of processes start anew. */
void spaces_start_stream(Spaces *spaces);

/* Adds the processes that have a runtime to a set of pids. */
void spaces_list_runtimes(const Spaces *spaces, GHashTable *pids);

void spaces_clear(Spaces *spaces);
