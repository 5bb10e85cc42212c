#include "shared/perf/mappings.h"

#include "shared/symbols/source_module.h"

/* The path lies behind the mapping, in the same box. */
static struct mapping *mapping_new(const struct mmap_record *mmap, uint64_t mmap_version)
{
	size_t path_size = strlen(mmap->path) + 1;
	struct mapping *mapping = g_rc_box_alloc(sizeof(*mapping) + path_size);

	*mapping = (struct mapping){
		.start = mmap->start,
		.end = mmap->start + MIN(mmap->size, UINT64_MAX - mmap->start),
		.pgoff = mmap->pgoff,
		.prot = mmap->prot,
		.flags = mmap->flags,
		.misc = mmap->misc,
		.module = mmap->module,
		.major = mmap->major,
		.minor = mmap->minor,
		.inode = mmap->inode,
		.inode_generation = mmap->inode_generation,
		.path = memcpy(mapping + 1, mmap->path, path_size),
		.mmap_version = mmap_version,
	};
	return mapping;
}

struct mmap_record mapping_record(const struct mapping *mapping, uint32_t pid)
{
	return (struct mmap_record){
		.misc = mapping->misc,
		.pid = pid,
		.tid = pid == PERF_NO_ID ? 0 : pid,
		.start = mapping->start,
		.size = mapping->end - mapping->start,
		.pgoff = mapping->pgoff,
		.prot = mapping->prot,
		.flags = mapping->flags,
		.module = mapping->module,
		.major = mapping->major,
		.minor = mapping->minor,
		.inode = mapping->inode,
		.inode_generation = mapping->inode_generation,
		.path = mapping->path,
	};
}

bool mapping_is_kernel_image(const struct mapping *mapping)
{
	return (mapping->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER &&
	       g_str_has_prefix(mapping->path, KERNEL_MAP_NAME);
}

bool mapping_is_anonymous(const struct mapping *mapping)
{
	static const char *const prefixes[] = { "//anon", "/dev/zero", "/anon_hugepage",
						"[anon:", "[heap]",    "[stack" };

	for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
		if (g_str_has_prefix(mapping->path, prefixes[i]))
			return true;
	}
	return false;
}

const char *mapping_shown_path(const struct mapping *mapping)
{
	bool is_jit = mapping->module.kind == MODULE_JIT &&
		      source_module_language(mapping->path) == LANGUAGE_NATIVE;

	return is_jit ? "[jit]" : mapping->path;
}

uint64_t mapping_bias(const struct mapping *mapping)
{
	if (mapping_is_kernel_image(mapping))
		return mapping->pgoff;
	return !mapping->module.size && mapping_is_anonymous(mapping)
		       ? 0
		       : mapping->start - mapping->pgoff;
}

struct mapping *process_next_mapping(const struct process *process, const struct mapping *previous)
{
	return mapping_tree_next(&process->mappings, previous ? previous->end : 0);
}

struct mapping *process_find_mapping(const struct process *process, uint64_t address)
{
	struct mapping *mapping = mapping_tree_next(&process->mappings, address);

	return mapping && mapping->start <= address ? mapping : NULL;
}

bool process_overlaps(const struct process *process, uint64_t start, uint64_t size)
{
	const struct mapping *mapping = mapping_tree_next(&process->mappings, start);

	return mapping && (mapping->start <= start || mapping->start - start < size);
}

/* What is left of whole between start and end, or NULL. */
static struct mapping *mapping_rest(const struct mapping *whole, uint64_t start, uint64_t end)
{
	struct mmap_record rest = mapping_record(whole, 0);

	if (start >= end)
		return NULL;
	if (!mapping_is_kernel_image(whole))
		rest.pgoff += start - whole->start;
	/* Old perf maps the kernel over all its modules. perf allows it one piece: its text. */
	else if (MAX(whole->pgoff, whole->start) < start || MAX(whole->pgoff, whole->start) >= end)
		return NULL;
	rest.start = start;
	rest.size = end - start;
	return mapping_new(&rest, whole->mmap_version);
}

size_t process_map(struct process *process, const struct mmap_record *mmap, size_t limit)
{
	if (mmap->size == 0 || mmap->start == UINT64_MAX)
		return 0;

	struct mapping_tree *mappings = &process->mappings;
	struct mapping *added = mapping_new(mmap, process->version);
	struct mapping *pieces[] = { NULL, added, NULL };
	size_t work = 0;

	for (const struct mapping *old;
	     (old = mapping_tree_next(mappings, added->start)) && old->start < added->end;) {
		if (old->start < added->start)
			pieces[0] = mapping_rest(old, old->start, added->start);
		pieces[2] = mapping_rest(old, added->end, old->end);
		work += mapping_tree_remove(mappings, old);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(pieces); i++) {
		if (pieces[i] && mappings->count < limit)
			work += mapping_tree_insert(mappings, pieces[i]);
		else if (pieces[i])
			g_rc_box_release(pieces[i]);
	}
	return work;
}
