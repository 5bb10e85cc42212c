#include "shared/perf/mappings.h"

enum {
	MOVES_IN_A_COPY = 64
};

static void mapping_clear(void *data)
{
	struct mapping *mapping = data;

	g_free(mapping->path);
}

static void mapping_release(void *mapping)
{
	g_rc_box_release_full(mapping, mapping_clear);
}

static void *mapping_acquire(const void *mapping, void *unused)
{
	return g_rc_box_acquire((void *)mapping);
}

static struct mapping *mapping_new(const struct mmap_record *mmap)
{
	struct mapping *mapping = g_rc_box_new(struct mapping);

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
		.path = g_strdup(mmap->path),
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
	return mapping->module.kind == MODULE_JIT ? "[jit]" : mapping->path;
}

uint64_t mapping_bias(const struct mapping *mapping)
{
	if (mapping_is_kernel_image(mapping))
		return mapping->pgoff;
	return !mapping->module.size && mapping_is_anonymous(mapping)
		       ? 0
		       : mapping->start - mapping->pgoff;
}

/* The index of the first mapping that ends past address. */
static unsigned first_ending_after(const GPtrArray *mappings, uint64_t address)
{
	unsigned low = 0;
	unsigned high = mappings->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;
		const struct mapping *mapping = g_ptr_array_index(mappings, middle);
		if (mapping->end > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

struct mapping *process_find_mapping(const struct process *process, uint64_t address)
{
	if (!process->mappings)
		return NULL;

	unsigned index = first_ending_after(process->mappings, address);
	if (index == process->mappings->len)
		return NULL;

	struct mapping *mapping = g_ptr_array_index(process->mappings, index);
	return mapping->start <= address ? mapping : NULL;
}

bool process_overlaps(const struct process *process, uint64_t start, uint64_t size)
{
	unsigned index = process->mappings ? first_ending_after(process->mappings, start) : 0;

	if (!process->mappings || index == process->mappings->len)
		return false;

	const struct mapping *mapping = g_ptr_array_index(process->mappings, index);
	return mapping->start <= start || mapping->start - start < size;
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
	return mapping_new(&rest);
}

static GPtrArray *own_mappings(struct process *process)
{
	if (!process->mappings) {
		process->mappings = g_ptr_array_new_with_free_func(mapping_release);
	} else if (process->mappings_shared) {
		g_autoptr(GPtrArray) shared = process->mappings;
		process->mappings = g_ptr_array_copy(shared, mapping_acquire, NULL);
	}
	process->mappings_shared = false;
	return process->mappings;
}

size_t process_map(struct process *process, const struct mmap_record *mmap)
{
	if (mmap->size == 0 || mmap->start == UINT64_MAX)
		return 0;

	size_t copied = process->mappings && process->mappings_shared ? process->mappings->len : 0;
	GPtrArray *mappings = own_mappings(process);
	struct mapping *added = mapping_new(mmap);
	struct mapping *pieces[] = { NULL, added, NULL };
	unsigned first = first_ending_after(mappings, added->start);
	unsigned past = first;

	for (; past < mappings->len; past++) {
		const struct mapping *old = g_ptr_array_index(mappings, past);
		if (old->start >= added->end)
			break;
		if (old->start < added->start)
			pieces[0] = mapping_rest(old, old->start, added->start);
		pieces[2] = mapping_rest(old, added->end, old->end);
	}
	if (past > first)
		g_ptr_array_remove_range(mappings, first, past - first);

	/* Past the limit code goes unnamed, but never misnamed. */
	for (size_t i = 0; i < G_N_ELEMENTS(pieces); i++) {
		if (pieces[i] && mappings->len < PROCESS_MAPPINGS_MAX)
			g_ptr_array_insert(mappings, (int)first++, pieces[i]);
		else if (pieces[i])
			mapping_release(pieces[i]);
	}
	return copied + (mappings->len - first) / MOVES_IN_A_COPY;
}

void process_inherit_mappings(struct process *child, struct process *parent)
{
	if (!parent->mappings)
		return;
	child->mappings = g_ptr_array_ref(parent->mappings);
	child->mappings_shared = parent->mappings_shared = true;
}

void process_drop_mappings(struct process *process)
{
	g_clear_pointer(&process->mappings, g_ptr_array_unref);
}
