#include "collector/export/kernels.h"

#include <sys/mman.h>

#include "shared/perf/alias.h"

/* No CPU has such addresses, and perf takes them for the kernel's. */
#define NOWHERE UINT64_C(0x8000000000000000)
#define SPARE_START UINT64_C(0x9000000000000000)
#define SPARE_END UINT64_C(0xf000000000000000)
#define SPARE_ALIGNMENT (UINT64_C(1) << 32)

/* Old perf, and one that may not read kernel addresses, maps the kernel over all of memory. */
#define PLACE_SIZE_MAX (UINT64_C(1) << 48)

struct place {
	struct module_id module;
	char *path;
	bool image;
	bool anchored; /* the host told where offset 0 is */
	uint64_t start, size;
	uint64_t uses;
	char *name; /* in the download */
};

struct kernel_space {
	GPtrArray *places;  /* in order of appearance */
	GHashTable *by_key; /* the same, as a set */
	GTree *by_address;  /* the same, once settled */
	struct place *main_image;
	uint64_t next_spare;
};

static void place_free(void *data)
{
	struct place *place = data;

	g_free(place->path);
	g_free(place->name);
	g_free(place);
}

static unsigned place_hash(const void *key)
{
	const struct place *place = key;

	return g_str_hash(place->path) ^ load_u32(place->module.bytes);
}

static bool same_module(const struct place *a, const struct place *b)
{
	return memcmp(&a->module, &b->module, sizeof(a->module)) == 0;
}

static gboolean place_equal(const void *a, const void *b)
{
	return same_module(a, b) &&
	       g_str_equal(((const struct place *)a)->path, ((const struct place *)b)->path);
}

/* Places that overlap are equal. */
static int place_compare(const void *left, const void *right)
{
	const struct place *a = left, *b = right;

	if (a->start < b->start)
		return b->start - a->start < a->size ? 0 : -1;
	return a->start - b->start < b->size ? 0 : 1;
}

KernelSpace *kernel_space_new(void)
{
	KernelSpace *space = g_new0(KernelSpace, 1);

	space->places = g_ptr_array_new_with_free_func(place_free);
	space->by_key = g_hash_table_new(place_hash, place_equal);
	space->by_address = g_tree_new(place_compare);
	space->next_spare = SPARE_START + SPARE_ALIGNMENT;
	return space;
}

void kernel_space_free(KernelSpace *space)
{
	if (!space)
		return;
	g_tree_unref(space->by_address);
	g_hash_table_unref(space->by_key);
	g_ptr_array_unref(space->places);
	g_free(space);
}

/* The place that the mapping has on its own host, from offset 0 on. It borrows the path. */
static struct place place_of(const struct mapping *mapping)
{
	struct place place = { .module = mapping->module,
			       .path = mapping->path,
			       .image = mapping_is_kernel_image(mapping),
			       .start = mapping_bias(mapping) };

	place.anchored = place.start != 0 && place.start < mapping->end &&
			 (place.image || place.start <= mapping->start);
	if (!place.anchored)
		place.start = mapping->start;
	if (place.start == 0 && mapping->end > NOWHERE)
		place.start = mapping->end - PLACE_SIZE_MAX;
	place.size = MIN(mapping->end - place.start, PLACE_SIZE_MAX);
	return place;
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

	struct place seen = place_of(&(struct mapping){
		.start = mmap.start,
		.end = mmap.start + MIN(mmap.size, UINT64_MAX - mmap.start),
		.pgoff = mmap.pgoff,
		.misc = mmap.misc,
		.module = mmap.module,
		.path = (char *)mmap.path,
	});
	struct place *place = g_hash_table_lookup(space->by_key, &seen);
	if (!place) {
		place = g_memdup2(&seen, sizeof(seen));
		place->path = g_strdup(seen.path);
		g_ptr_array_add(space->places, place);
		g_hash_table_add(space->by_key, place);
	}
	place->size = MAX(place->size, seen.size);
	place->uses++;
	return NULL;
}

/* Only the main image is named without symbols.tar, so it should be one that can be. */
static bool serves_better(const struct place *a, const struct place *b)
{
	if (a->anchored != b->anchored)
		return a->anchored;
	if ((a->module.size > 0) != (b->module.size > 0))
		return a->module.size > 0;
	return a->uses > b->uses;
}

static bool is_vacant(const KernelSpace *space, const struct place *place)
{
	uint64_t end;

	return !__builtin_add_overflow(place->start, place->size, &end) &&
	       (end <= NOWHERE || place->start >= SPARE_END) &&
	       !g_tree_lookup(space->by_address, place);
}

static struct error *settle_address(KernelSpace *space, struct place *place)
{
	/* perf stretches the main image over its data, where a neighbouring image could lie. */
	if ((place->image && place != space->main_image) || !is_vacant(space, place)) {
		place->start = space->next_spare;
		space->next_spare += (place->size / SPARE_ALIGNMENT + 1) * SPARE_ALIGNMENT;
		if (space->next_spare > SPARE_END)
			return error_new(ERROR_LIMIT,
					 "the selection has too many different kernels for one "
					 "file; select fewer hosts");
	}
	g_tree_insert(space->by_address, place, place);
	return NULL;
}

/* perf keeps one set of symbols for each module name, so namesakes need an alias. */
static void settle_name(KernelSpace *space, struct place *place, GHashTable *owners)
{
	bool keeps_path = place == space->main_image;

	if (!place->image && (place->path[0] == '/' || place->path[0] == '[')) {
		char *name = kernel_module_name(place->path);
		const struct place *owner = g_hash_table_lookup(owners, name) ?: place;

		g_hash_table_replace(owners, name, (void *)owner);
		keeps_path = same_module(owner, place);
	}
	if (!keeps_path)
		place->name = kernel_alias(place->path, &place->module);
	else if (!place->image && place->module.size && place->path[0] == '[')
		place->name = g_strconcat("/", place->path, NULL); /* or perf reads no ELF for it */
	else
		place->name = g_strdup(place->path);
}

struct error *kernel_space_settle(KernelSpace *space)
{
	g_autoptr(GHashTable) owners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < space->places->len; i++) {
		struct place *place = g_ptr_array_index(space->places, i);

		if (place->image && (!space->main_image || serves_better(place, space->main_image)))
			space->main_image = place;
	}
	if (space->main_image)
		TRY(settle_address(space, space->main_image));
	for (unsigned i = 0; i < space->places->len; i++) {
		struct place *place = g_ptr_array_index(space->places, i);

		if (place != space->main_image)
			TRY(settle_address(space, place));
		settle_name(space, place, owners);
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
	record_end(out, start, &(struct origin){ .pid = PERF_NO_ID });
}

static void place_write(const struct place *place, bool main_image, GByteArray *out)
{
	const struct mmap_record mmap = {
		.misc = PERF_RECORD_MISC_KERNEL,
		.pid = PERF_NO_ID,
		.start = place->start,
		.size = place->size,
		.pgoff = main_image && place->anchored ? place->start : 0,
		.prot = PROT_READ | PROT_EXEC,
		.module = module_id_make(MODULE_BUILD_ID, place->module.bytes, place->module.size),
		.path = place->name,
	};

	if (main_image && place->module.size)
		write_old_form(&mmap, out);
	mmap_record_write(out, &mmap, &(struct origin){ .pid = PERF_NO_ID });
}

void kernel_space_write(const KernelSpace *space, GByteArray *out)
{
	/* Without any kernel perf report warns, even of a file that has no kernel frame. */
	static const struct place unused = {
		.anchored = true, .start = SPARE_START, .size = 1, .name = KERNEL_MAP_NAME "_text"
	};

	place_write(space->main_image ?: &unused, true, out);
	for (unsigned i = 0; i < space->places->len; i++) {
		const struct place *place = g_ptr_array_index(space->places, i);

		if (place != space->main_image)
			place_write(place, false, out);
	}
}

void kernel_space_each(const KernelSpace *space,
		       void (*visit)(void *context, const struct module_id *module,
				     const char *path, bool image),
		       void *context)
{
	for (unsigned i = 0; i < space->places->len; i++) {
		const struct place *place = g_ptr_array_index(space->places, i);

		visit(context, &place->module, place->path, place->image);
	}
}

uint64_t kernel_space_move(const KernelSpace *space, const struct process *kernel, uint64_t address,
			   struct kernel_move *move)
{
	const struct mapping *mapping = process_find_mapping(kernel, address);

	if (mapping) {
		const struct place own = place_of(mapping);
		const struct place *place = g_hash_table_lookup(space->by_key, &own);

		if (place && address - own.start < place->size) {
			move->start = MAX(mapping->start, own.start);
			move->size = MIN(mapping->end - own.start, place->size) -
				     (move->start - own.start);
			move->shift = place->start - own.start;
			return address + move->shift;
		}
	}

	/* What has no name on its own host must not take one from another host's code. */
	if (g_tree_lookup(space->by_address, &(struct place){ .start = address, .size = 1 }))
		return NOWHERE | (address & (PLACE_SIZE_MAX - 1));
	return address;
}

size_t kernel_space_memory(const KernelSpace *space)
{
	enum {
		PLACE_BYTES = 384
	};

	return (size_t)space->places->len * PLACE_BYTES;
}
