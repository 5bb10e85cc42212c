/*
 * The machine is the process model: a host's threads, mappings and cgroups at one moment, as its
 * side-band records give them. The agent and the collector both use it, which is why a cut changes
 * no answer.
 */
#pragma once

#include "shared/perf/mapping_tree.h"
#include "shared/perf/sideband.h"

enum {
	COMM_SIZE = 64, /* simpleperf's names pass the kernel's 16 */
};

/* How long a thread outlives its EXIT, since samples can follow it. */
#define EXIT_GRACE_NS UINT64_C(2000000000)

struct address_range {
	uint64_t start, end;
};

/*
 * Executable memory. Never changed: a mapping that is partly covered is replaced by its remainders.
 */
struct mapping {
	uint64_t start, end, pgoff;
	uint32_t prot, flags;
	uint16_t misc;
	struct module_id module;
	uint32_t major, minor;
	uint64_t inode, inode_generation;
	char *path;
	uint64_t mmap_version; /* the process's version after its MMAP2; remainders keep it */
	uint64_t mark;         /* for the caller's use; 0 at first */
};

struct process {
	uint32_t pid;
	uint64_t serial;  /* unique in the machine; new at every fork and exec */
	uint64_t version; /* unique in the machine; new whenever the mappings change */
	struct mapping_tree mappings;
	bool superseded; /* a FORK has reused its pid, so its threads count as unknown */
	unsigned threads;
	size_t confirmed_mappings; /* for the caller; copied and reset with the mappings */
	uint64_t mark;             /* for the caller's use; 0 at first */
};

struct thread {
	uint32_t tid;
	struct process *process;
	char comm[COMM_SIZE]; /* ":TID" until named; "swapper" for tid 0 */
	bool named;
	bool exited;
	uint64_t exit_time;
	uint64_t mark; /* for the caller's use; 0 at first and after a new name */
};

typedef struct machine Machine;

Machine *machine_new(void);
void machine_free(Machine *machine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Machine, machine_free)

/*
 * Follows MMAP, MMAP2, COMM, FORK, EXIT and CGROUP, and passes over other records. It may free
 * any thread, process or mapping. A thread outlives its EXIT by two seconds, since samples can
 * follow it. A FORK with PERF_RECORD_MISC_FORK_EXEC (perf's own, for a process that was already
 * running) passes on no mappings.
 */
struct error *machine_apply(Machine *machine, const struct record *record);

/* Makes the thread, and its process, if it is new or belongs to another pid now. */
struct thread *machine_thread(Machine *machine, uint32_t pid, uint32_t tid);

/* These give NULL for what is unknown. */
struct thread *machine_find_thread(const Machine *machine, uint32_t tid);
struct process *machine_find_process(const Machine *machine, uint32_t pid);
const char *machine_cgroup_path(const Machine *machine, uint64_t id);
struct mapping *process_find_mapping(const struct process *process, uint64_t address);

/* In the order of addresses: the mapping after previous, or with NULL the first. */
struct mapping *process_next_mapping(const struct process *process, const struct mapping *previous);

bool process_overlaps(const struct process *process, uint64_t start, uint64_t size);

/* As a CGROUP record does. */
void machine_set_cgroup(Machine *machine, uint64_t id, const char *path);

/* Whether a machine follows this record, and whether as a mapping of the kernel's. */
bool mmap_is_host_code(const struct mmap_record *mmap);
bool mmap_is_kernel(const struct mmap_record *mmap);

/* The cost of the records so far beyond their number, in shared tree nodes copied. */
uint64_t machine_work(const Machine *machine);

/* The kernel and its modules, as a process with pid PERF_NO_ID. */
struct process *machine_kernel(Machine *machine);

/* Every thread (struct thread, borrowed), in no order. */
GPtrArray *machine_threads(const Machine *machine);

/* For a thread whose EXIT was lost, and a cgroup that is gone. */
void machine_forget_thread(Machine *machine, uint32_t tid);
void machine_forget_cgroup(Machine *machine, uint64_t id);

/* For a mapping of the process that was unmapped, which no record tells. It may free it. */
void machine_forget_mapping(Machine *machine, struct process *process,
			    const struct mapping *mapping);

/* From now on, a process with this many mappings takes no more. */
void machine_limit_mappings(Machine *machine, size_t limit);

/* The record that would make this mapping in pid. It borrows the path. */
struct mmap_record mapping_record(const struct mapping *mapping, uint32_t pid);

bool mapping_is_kernel_image(const struct mapping *mapping);
bool mapping_is_anonymous(const struct mapping *mapping);

static inline bool mapping_has_file(const struct mapping *mapping)
{
	return mapping->module.kind == MODULE_BUILD_ID ||
	       mapping->module.kind == MODULE_CONTENT_HASH;
}

/* Its path in answers and downloads: "[jit]" for JIT code. */
const char *mapping_shown_path(const struct mapping *mapping);

/*
 * What to subtract from an address to get its offset in the module: the file offset in a user's
 * file, the distance from _text in the kernel, from the start in a kernel module, and the address
 * itself in anonymous memory that is in no module.
 */
uint64_t mapping_bias(const struct mapping *mapping);
