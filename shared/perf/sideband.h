/*
 * Parses and writes side-band records, which describe processes and loss. The parsers take any
 * layout, and their strings borrow from the record. The writers append the normal form.
 */
#pragma once

#include "shared/module_id.h"
#include "shared/perf/record.h"

/* MMAP or MMAP2; always written as MMAP2. */
struct mmap_record {
	uint16_t misc;
	uint32_t pid, tid; /* pid is PERF_NO_ID for the kernel and its modules */
	uint64_t start, size, pgoff;
	uint32_t prot, flags;
	struct module_id module;
	/* Only while the module is unidentified: an id takes their place in the record. */
	uint32_t major, minor;
	uint64_t inode, inode_generation;
	const char *path;
	/* Only for the pipeline's identify hook. */
	uint64_t time;    /* the record's */
	bool synthesized; /* from /proc: the mapping was there already */
};

struct comm_record {
	uint32_t pid, tid;
	bool exec;
	const char *comm;
};

/* FORK or EXIT. */
struct task_record {
	uint16_t misc;
	uint32_t pid, parent_pid, tid, parent_tid;
	uint64_t time;
};

struct cgroup_record {
	uint64_t id;
	const char *path;
};

/* LOST, or LOST_SAMPLES, whose id is 0 here and stands in its trailer. */
struct lost_record {
	uint64_t id;
	uint64_t count;
};

struct error *mmap_record_parse(const struct record *record, struct mmap_record *out);
struct error *comm_record_parse(const struct record *record, struct comm_record *out);
struct error *task_record_parse(const struct record *record, struct task_record *out);
struct error *cgroup_record_parse(const struct record *record, struct cgroup_record *out);
struct error *lost_record_parse(const struct record *record, struct lost_record *out);

void mmap_record_write(GByteArray *out, const struct mmap_record *mmap,
		       const struct sample_id *sample_id);
void comm_record_write(GByteArray *out, const struct comm_record *comm,
		       const struct sample_id *sample_id);
void task_record_write(GByteArray *out, uint32_t type, const struct task_record *task,
		       const struct sample_id *sample_id);
void cgroup_record_write(GByteArray *out, const struct cgroup_record *cgroup,
			 const struct sample_id *sample_id);

/* A LOST or LOST_SAMPLES record of the counter sample_id->id. */
void lost_record_write(GByteArray *out, uint32_t type, uint64_t count,
		       const struct sample_id *sample_id);
