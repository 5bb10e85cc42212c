/* Loads the BPF programs that walk stacks, and gives access to their maps. */
#pragma once

#include "agent/bpf/walk_abi.h"
#include "shared/bytes.h"
#include "shared/error.h"

/* The programs that an event can run. */
enum entry_program {
	ENTRY_TICK,     /* for any event but a tracepoint */
	ENTRY_MARKED,   /* the same, and it drops the samples of tasks that have no mark */
	ENTRY_HIT,      /* for a tracepoint */
	ENTRY_RATIONED, /* the same, for processes with a runtime and at a bounded rate */
	ENTRY_PROBE,    /* these two for a kprobe or a uprobe */
	ENTRY_RATIONED_PROBE,
	ENTRY_WAIT, /* these two for tail calls from a raw tracepoint and from a kprobe */
	ENTRY_WAIT_PROBE,
};

/* The memory is the maps' own, so the kernel sees each store. */
struct walk_maps {
	struct space *spaces; /* SPACE_SLOTS of them */
	struct walk_rules *rules;
	uint32_t *rows; /* ROW_SEGMENTS segments */
	struct walk_settings *settings;
	int code_pages_fd, processes_fd, outputs_fd, cgroup_fd;
};

typedef struct walk_programs WalkPrograms;

/* Silences libbpf, unless PERFLEET_BPF_LOG is set. */
void set_libbpf_log(void);

/* Sums a BPF_MAP_TYPE_PERCPU_ARRAY of one __u64. */
uint64_t per_cpu_counter_sum(int fd);

/* marks_fd is the task filter's map, or -1. */
struct error *walk_programs_load(int marks_fd, WalkPrograms **programs);
void walk_programs_free(WalkPrograms *programs);

const struct walk_maps *walk_programs_maps(const WalkPrograms *programs);
int walk_programs_entry_fd(const WalkPrograms *programs, enum entry_program entry);

/* Makes object the program of the spaces that name this number. It loads each number once. */
struct error *walk_programs_add(WalkPrograms *programs, unsigned number, struct span object);

/* Loads all programs that this entry hands over to, now and later. */
struct error *walk_programs_serve(WalkPrograms *programs, enum entry_program entry);

/* Undoes that, for all entries of the same program type. */
void walk_programs_unload(WalkPrograms *programs, enum entry_program entry);

/*
 * Call it before the entries for waits are served. Their walks end by sending a sample with the two
 * maps of wait_output.bpf.h, which are borrowed until the next call. -1 ends the service.
 */
void walk_programs_set_wait_maps(WalkPrograms *programs, int stacks_fd, int next_wait_fd);

/* Readable once a walk has met something new, until walk_programs_clear_wakeup(). */
int walk_programs_wakeup_fd(const WalkPrograms *programs);
void walk_programs_clear_wakeup(WalkPrograms *programs);

/*
 * What the kernel has dropped because it interrupted another BPF program: the time of the ticks of
 * a whole CPU's clock, from the first call for its id on, and the hits of all tracepoints.
 */
uint64_t walk_programs_skipped_ns(const WalkPrograms *programs, unsigned cpu, uint64_t id);
uint64_t walk_programs_skipped_hits(const WalkPrograms *programs);
