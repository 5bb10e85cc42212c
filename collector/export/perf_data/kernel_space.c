#include "collector/export/perf_data/kernel_space.h"

#include <sys/mman.h>

#include "shared/perf/alias.h"

/* No CPU has such addresses, and perf takes them for the kernel's. */
#define NOWHERE UINT64_C(0x8000000000000000)
#define SPARE_START UINT64_C(0x9000000000000000)
#define SPARE_END UINT64_C(0xf000000000000000)
#define SPARE_ALIGNMENT (UINT64_C(1) << 32)

/* Old perf, and one that may not read kernel addresses, maps the kernel over all of memory. */
#define REGION_SIZE_MAX (UINT64_C(1) << 48)

struct kernel_region {
	struct module_id module;
	char *path;
	bool image;
	bool anchored; /* the host told where offset 0 is */
	uint64_t start, size;
	uint64_t uses;
	char *name; /* in the download */
};

struct kernel_space {
	GPtrArray *regions; /* in order of appearance */
	GHashTable *by_key; /* the same, as a set */
	GTree *by_address;  /* the same, once finished */
	struct kernel_region *main_image;
	uint64_t next_spare;
};

static void region_free(void *data)
{
	struct kernel_region *region = data;

	g_free(region->path);
	g_free(region->name);
	g_free(region);
}

static unsigned region_hash(const void *key)
{
	const struct kernel_region *region = key;

	return g_str_hash(region->path) ^ load_u32(region->module.bytes);
}

static bool same_module(const struct kernel_region *a, const struct kernel_region *b)
{
	return memcmp(&a->module, &b->module, sizeof(a->module)) == 0;
}

static gboolean region_equal(const void *a, const void *b)
{
	return same_module(a, b) && g_str_equal(((const struct kernel_region *)a)->path,
						((const struct kernel_region *)b)->path);
}

/* Regions that overlap are equal. */
static int region_compare(const void *left, const void *right)
{
	const struct kernel_region *a = left, *b = right;

	if (a->start < b->start)
		return b->start - a->start < a->size ? 0 : -1;
	return a->start - b->start < b->size ? 0 : 1;
}

KernelSpace *kernel_space_new(void)
{
	KernelSpace *space = g_new0(KernelSpace, 1);

	space->regions = g_ptr_array_new_with_free_func(region_free);
	space->by_key = g_hash_table_new(region_hash, region_equal);
	space->by_address = g_tree_new(region_compare);
	space->next_spare = SPARE_START + SPARE_ALIGNMENT;
	return space;
}

void kernel_space_free(KernelSpace *space)
{
	if (!space)
		return;
	g_tree_unref(space->by_address);
	g_hash_table_unref(space->by_key);
	g_ptr_array_unref(space->regions);
	g_free(space);
}

/* The region that the mapping has on its own host, from offset 0 on. It borrows the path. */
static struct kernel_region region_of(const struct mapping *mapping)
{
	struct kernel_region region = { .module = mapping->module,
					.path = mapping->path,
					.image = mapping_is_kernel_image(mapping),
					.start = mapping_bias(mapping) };

	region.anchored = region.start != 0 && region.start < mapping->end &&
			  (region.image || region.start <= mapping->start);
	if (!region.anchored)
		region.start = mapping->start;
	if (region.start == 0 && mapping->end > NOWHERE)
		region.start = mapping->end - REGION_SIZE_MAX;
	region.size = MIN(mapping->end - region.start, REGION_SIZE_MAX);
	return region;
}

static bool maps_kernel_code(const struct mmap_record *mmap)
{
	unsigned mode = mmap->misc & PERF_RECORD_MISC_CPUMODE_MASK;

	if (mmap->misc & PERF_RECORD_MISC_MMAP_DATA || mode == PERF_RECORD_MISC_GUEST_KERNEL ||
	    mode == PERF_RECORD_MISC_GUEST_USER || mmap->size == 0 || mmap->start == UINT64_MAX)
		return false;
	return mode == PERF_RECORD_MISC_KERNEL || mmap->pid == PERF_NO_ID;
}

struct error *kernel_space_add(KernelSpace *space, const struct record *record)
{
	struct mmap_record mmap;

	TRY(mmap_record_parse(record, &mmap));
	if (!maps_kernel_code(&mmap))
		return NULL;

	struct kernel_region seen = region_of(&(struct mapping){
		.start = mmap.start,
		.end = mmap.start + MIN(mmap.size, UINT64_MAX - mmap.start),
		.pgoff = mmap.pgoff,
		.misc = mmap.misc,
		.module = mmap.module,
		.path = (char *)mmap.path,
	});
	struct kernel_region *region = g_hash_table_lookup(space->by_key, &seen);
	if (!region) {
		region = g_memdup2(&seen, sizeof(seen));
		region->path = g_strdup(seen.path);
		g_ptr_array_add(space->regions, region);
		g_hash_table_add(space->by_key, region);
	}
	region->size = MAX(region->size, seen.size);
	region->uses++;
	return NULL;
}

/* Only the main image is named without symbols.tar, so it should be one that can be. */
static bool is_better_main_image(const struct kernel_region *a, const struct kernel_region *b)
{
	if (a->anchored != b->anchored)
		return a->anchored;
	if ((a->module.size > 0) != (b->module.size > 0))
		return a->module.size > 0;
	return a->uses > b->uses;
}

static bool is_vacant(const KernelSpace *space, const struct kernel_region *region)
{
	uint64_t end;

	return !__builtin_add_overflow(region->start, region->size, &end) &&
	       (end <= NOWHERE || region->start >= SPARE_END) &&
	       !g_tree_lookup(space->by_address, region);
}

static struct error *assign_address(KernelSpace *space, struct kernel_region *region)
{
	/* perf stretches the main image over its data, where a neighbouring image could lie. */
	if ((region->image && region != space->main_image) || !is_vacant(space, region)) {
		region->start = space->next_spare;
		space->next_spare += (region->size / SPARE_ALIGNMENT + 1) * SPARE_ALIGNMENT;
		if (space->next_spare > SPARE_END)
			return error_new(ERROR_LIMIT,
					 "the selection has too many different kernels for one "
					 "file; select fewer hosts");
	}
	g_tree_insert(space->by_address, region, region);
	return NULL;
}

/*
 * perf keeps one set of symbols for each module name, so a second module of a name needs an alias.
 */
static void assign_name(KernelSpace *space, struct kernel_region *region, GHashTable *owners)
{
	bool keeps_path = region == space->main_image;

	if (!region->image && (region->path[0] == '/' || region->path[0] == '[')) {
		char *name = kernel_module_name(region->path);
		const struct kernel_region *owner = g_hash_table_lookup(owners, name) ?: region;

		g_hash_table_replace(owners, name, (void *)owner);
		keeps_path = same_module(owner, region);
	}
	if (!keeps_path)
		region->name = kernel_alias(region->path, &region->module);
	else if (!region->image && region->module.size && region->path[0] == '[')
		region->name =
			g_strconcat("/", region->path, NULL); /* or perf reads no ELF for it */
	else
		region->name = g_strdup(region->path);
}

struct error *kernel_space_finish(KernelSpace *space)
{
	g_autoptr(GHashTable) owners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < space->regions->len; i++) {
		struct kernel_region *region = g_ptr_array_index(space->regions, i);

		if (region->image &&
		    (!space->main_image || is_better_main_image(region, space->main_image)))
			space->main_image = region;
	}
	if (space->main_image)
		TRY(assign_address(space, space->main_image));
	for (unsigned i = 0; i < space->regions->len; i++) {
		struct kernel_region *region = g_ptr_array_index(space->regions, i);

		if (region != space->main_image)
			TRY(assign_address(space, region));
		assign_name(space, region, owners);
	}
	return NULL;
}

/* perf sched and perf lock pass over MMAP2, so they get the kernel as perf record writes it. */
static void write_old_form(const struct mmap_record *mmap, GByteArray *out)
{
	size_t start = record_begin(out, RECORD_BUILD_ID, mmap->misc | MISC_BUILD_ID_SIZE);
	put_u32(out, mmap->pid);
	put_bytes(out, mmap->module.bytes, MODULE_ID_MAX);
	put_u32(out, mmap->module.size);
	put_string(out, KERNEL_MAP_NAME);
	record_end(out, start, NULL);

	start = record_begin(out, PERF_RECORD_MMAP, mmap->misc);
	put_u32(out, mmap->pid);
	put_u32(out, mmap->tid);
	put_u64(out, mmap->start);
	put_u64(out, mmap->size);
	put_u64(out, mmap->pgoff);
	put_string(out, mmap->path);
	record_end(out, start, &(struct sample_id){ .pid = PERF_NO_ID });
}

static void region_write(const struct kernel_region *region, bool main_image, GByteArray *out)
{
	const struct mmap_record mmap = {
		.misc = PERF_RECORD_MISC_KERNEL,
		.pid = PERF_NO_ID,
		.start = region->start,
		.size = region->size,
		.pgoff = main_image && region->anchored ? region->start : 0,
		.prot = PROT_READ | PROT_EXEC,
		.module =
			module_id_make(MODULE_BUILD_ID, region->module.bytes, region->module.size),
		.path = region->name,
	};

	if (main_image && region->module.size)
		write_old_form(&mmap, out);
	mmap_record_write(out, &mmap, &(struct sample_id){ .pid = PERF_NO_ID });
}

void kernel_space_write(const KernelSpace *space, GByteArray *out)
{
	/* Without any kernel perf report warns, even of a file that has no kernel frame. */
	static const struct kernel_region unused = {
		.anchored = true, .start = SPARE_START, .size = 1, .name = KERNEL_MAP_NAME "_text"
	};

	region_write(space->main_image ?: &unused, true, out);
	for (unsigned i = 0; i < space->regions->len; i++) {
		const struct kernel_region *region = g_ptr_array_index(space->regions, i);

		if (region != space->main_image)
			region_write(region, false, out);
	}
}

void kernel_space_each(const KernelSpace *space,
		       void (*visit)(void *context, const struct module_id *module,
				     const char *path, bool image),
		       void *context)
{
	for (unsigned i = 0; i < space->regions->len; i++) {
		const struct kernel_region *region = g_ptr_array_index(space->regions, i);

		visit(context, &region->module, region->path, region->image);
	}
}

uint64_t kernel_space_move(const KernelSpace *space, const struct process *kernel, uint64_t address,
			   struct kernel_move *move)
{
	const struct mapping *mapping = process_find_mapping(kernel, address);

	if (mapping) {
		const struct kernel_region own = region_of(mapping);
		const struct kernel_region *region = g_hash_table_lookup(space->by_key, &own);

		if (region && address - own.start < region->size) {
			move->start = MAX(mapping->start, own.start);
			move->size = MIN(mapping->end - own.start, region->size) -
				     (move->start - own.start);
			move->shift = region->start - own.start;
			return address + move->shift;
		}
	}

	/* An address that is unmapped on its host must not fall into another host's region. */
	if (g_tree_lookup(space->by_address,
			  &(struct kernel_region){ .start = address, .size = 1 }))
		return NOWHERE | (address & (REGION_SIZE_MAX - 1));
	return address;
}

size_t kernel_space_memory(const KernelSpace *space)
{
	enum {
		REGION_BYTES = 384
	};

	return (size_t)space->regions->len * REGION_BYTES;
}
