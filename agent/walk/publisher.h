/*
 * Decides what the BPF programs are told about each process, and when. A native process gets its
 * space and rules once a walk has missed them, since a copy of its stack fills the gap. A process
 * with a runtime gets them ahead of its samples, since nothing can.
 */
#pragma once

#include "agent/walk/space_mappings.h"
#include "agent/walk/spaces.h"

typedef struct publisher Publisher;

Publisher *publisher_new(WalkPrograms *programs, struct code_opener opener);
void publisher_free(Publisher *publisher);

/* From now on processes are those of another machine. */
void publisher_start_stream(Publisher *publisher);

/* Changes with each stream. */
Unwinder *publisher_unwinder(const Publisher *publisher);

void publisher_note_mapping(Publisher *publisher, const struct mmap_record *mmap);
void publisher_note_fork(Publisher *publisher, const struct process *parent);

/* Looks for runtimes in the processes that have mapped files, and asks those that are starting. */
void publisher_advance(Publisher *publisher, const Machine *machine);

/* When it wants that call next: 0 while work is left, and UINT64_MAX for never. */
uint64_t publisher_next_advance(const Publisher *publisher);

/* The process's space, made now if need be, if walks by it list a runtime's frames; or NULL. */
const struct space_slot *publisher_find_runtime(Publisher *publisher,
						const struct process *process);

struct checked_walk {
	bool right; /* else it has been cut where it went wrong */
	Attachment
		*attachment; /* whose program ran, if it is the process's; the caller unrefs it */
};

struct checked_walk publisher_check(Publisher *publisher, const struct process *process,
				    uint32_t space, struct native_frames *frames);

struct finished_walk {
	uint32_t space;
	uint64_t time;
	struct native_frames frames;
	bool missed;       /* the kernel did not get to the end by itself, or went wrong */
	bool outgrew_copy; /* so a miss costs this process its callers */
};

/* Publishes what the next walk through these frames needs. */
void publisher_follow(Publisher *publisher, const struct process *process,
		      const struct finished_walk *walk);

/* Whether the process has a runtime that walks can list. */
bool publisher_has_runtime(Publisher *publisher, const struct process *process);

/* Whether a frame from first on may stand for frames of that runtime. */
bool publisher_meets_runtime(Publisher *publisher, const struct process *process,
			     const struct finished_walk *walk, size_t first);

json_t *publisher_describe_runtimes(const Publisher *publisher);
