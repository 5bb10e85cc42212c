#include "shared/perf/sideband.h"

#include <limits.h>
#include <sys/mman.h>

/*
 * An id that is no build-id stands where MMAP2 has the device and inode, after this impossible
 * major number. Stock perf would refuse the file if the id passed for its build-id.
 */
#define MAJOR_OF_MODULE_HASH UINT32_MAX

static void take_identity(struct cursor *fields, struct mmap_record *out)
{
	if (out->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
		uint8_t size = cursor_u32(fields) & 0xff;
		uint8_t bytes[MODULE_ID_MAX];

		cursor_copy(fields, bytes, sizeof(bytes));
		out->module = module_id_make(MODULE_BUILD_ID, bytes, size);
		out->misc &= ~PERF_RECORD_MISC_MMAP_BUILD_ID;
		return;
	}

	uint32_t major = cursor_u32(fields);
	uint32_t minor = cursor_u32(fields);
	if (major == MAJOR_OF_MODULE_HASH && minor > MODULE_BUILD_ID && minor < MODULE_KIND_COUNT) {
		uint8_t bytes[MODULE_HASH_SIZE];

		cursor_copy(fields, bytes, sizeof(bytes));
		out->module = module_id_make(minor, bytes, sizeof(bytes));
		return;
	}
	out->major = major;
	out->minor = minor;
	out->inode = cursor_u64(fields);
	out->inode_generation = cursor_u64(fields);
}

struct error *mmap_record_parse(const struct record *record, struct mmap_record *out)
{
	struct cursor fields = record_fields(record);

	*out = (struct mmap_record){ .misc = record->misc };
	out->pid = cursor_u32(&fields);
	out->tid = cursor_u32(&fields);
	out->start = cursor_u64(&fields);
	out->size = cursor_u64(&fields);
	out->pgoff = cursor_u64(&fields);
	if (record->type == PERF_RECORD_MMAP2) {
		take_identity(&fields, out);
		out->prot = cursor_u32(&fields);
		out->flags = cursor_u32(&fields);
	} else {
		out->prot = PROT_READ | (out->misc & PERF_RECORD_MISC_MMAP_DATA ? 0 : PROT_EXEC);
	}
	out->path = cursor_string(&fields);
	return cursor_check(&fields, "an MMAP record");
}

struct error *comm_record_parse(const struct record *record, struct comm_record *out)
{
	struct cursor fields = record_fields(record);

	out->pid = cursor_u32(&fields);
	out->tid = cursor_u32(&fields);
	out->exec = record->misc & PERF_RECORD_MISC_COMM_EXEC;
	out->comm = cursor_string(&fields);
	return cursor_check(&fields, "a COMM record");
}

struct error *task_record_parse(const struct record *record, struct task_record *out)
{
	struct cursor fields = record_fields(record);

	out->misc = record->misc;
	out->pid = cursor_u32(&fields);
	out->parent_pid = cursor_u32(&fields);
	out->tid = cursor_u32(&fields);
	out->parent_tid = cursor_u32(&fields);
	out->time = cursor_u64(&fields);
	return cursor_check(&fields, "a FORK or EXIT record");
}

struct error *cgroup_record_parse(const struct record *record, struct cgroup_record *out)
{
	struct cursor fields = record_fields(record);

	out->id = cursor_u64(&fields);
	out->path = cursor_string(&fields);
	return cursor_check(&fields, "a CGROUP record");
}

struct error *lost_record_parse(const struct record *record, struct lost_record *out)
{
	struct cursor fields = record_fields(record);

	out->id = record->type == PERF_RECORD_LOST ? cursor_u64(&fields) : 0;
	out->count = cursor_u64(&fields);
	return cursor_check(&fields, "a LOST record");
}

/* The kernel's own bound on a path keeps every record here within its size. */
static void put_name(GByteArray *out, const char *name)
{
	put_bytes(out, name, strnlen(name, PATH_MAX - 1));
	put_u8(out, 0);
}

static void put_identity(GByteArray *out, const struct mmap_record *mmap)
{
	const struct module_id *module = &mmap->module;

	if (module->kind == MODULE_BUILD_ID) {
		put_u32(out, module->size);
		put_bytes(out, module->bytes, MODULE_ID_MAX);
	} else if (module->kind != MODULE_UNIDENTIFIED) {
		put_u32(out, MAJOR_OF_MODULE_HASH);
		put_u32(out, module->kind);
		put_bytes(out, module->bytes, MODULE_HASH_SIZE);
	} else {
		put_u32(out, mmap->major);
		put_u32(out, mmap->minor);
		put_u64(out, mmap->inode);
		put_u64(out, mmap->inode_generation);
	}
}

void mmap_record_write(GByteArray *out, const struct mmap_record *mmap,
		       const struct sample_id *sample_id)
{
	uint16_t misc = mmap->misc & ~PERF_RECORD_MISC_MMAP_BUILD_ID;

	if (mmap->module.kind == MODULE_BUILD_ID)
		misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;

	size_t start = record_begin(out, PERF_RECORD_MMAP2, misc);
	put_u32(out, mmap->pid);
	put_u32(out, mmap->tid);
	put_u64(out, mmap->start);
	put_u64(out, mmap->size);
	put_u64(out, mmap->pgoff);
	put_identity(out, mmap);
	put_u32(out, mmap->prot);
	put_u32(out, mmap->flags);
	put_name(out, mmap->path);
	record_end(out, start, sample_id);
}

void comm_record_write(GByteArray *out, const struct comm_record *comm,
		       const struct sample_id *sample_id)
{
	size_t start =
		record_begin(out, PERF_RECORD_COMM, comm->exec ? PERF_RECORD_MISC_COMM_EXEC : 0);

	put_u32(out, comm->pid);
	put_u32(out, comm->tid);
	put_name(out, comm->comm);
	record_end(out, start, sample_id);
}

void task_record_write(GByteArray *out, uint32_t type, const struct task_record *task,
		       const struct sample_id *sample_id)
{
	size_t start = record_begin(out, type, task->misc);

	put_u32(out, task->pid);
	put_u32(out, task->parent_pid);
	put_u32(out, task->tid);
	put_u32(out, task->parent_tid);
	put_u64(out, task->time);
	record_end(out, start, sample_id);
}

void cgroup_record_write(GByteArray *out, const struct cgroup_record *cgroup,
			 const struct sample_id *sample_id)
{
	size_t start = record_begin(out, PERF_RECORD_CGROUP, 0);

	put_u64(out, cgroup->id);
	put_name(out, cgroup->path);
	record_end(out, start, sample_id);
}

void lost_record_write(GByteArray *out, uint32_t type, uint64_t count,
		       const struct sample_id *sample_id)
{
	size_t start = record_begin(out, type, 0);

	if (type == PERF_RECORD_LOST)
		put_u64(out, sample_id->id);
	put_u64(out, count);
	record_end(out, start, sample_id);
}
