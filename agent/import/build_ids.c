#include "agent/import/build_ids.h"

#include <xxhash.h>

enum {
	BUILD_ID_FIELD_SIZE = 24,
	BUILD_IDS_MAX = 1 << 20,
	PATHS_MAX = 1 << 18,
};

/* The file that was mapped last from one path on one device. */
struct last_mapped {
	uint64_t key;
	uint64_t time, inode, generation;
};

struct build_ids {
	GHashTable *by_name;     /* to struct module_id, unidentified where entries disagree */
	GHashTable *last_mapped; /* struct last_mapped, as a set by key */
};

BuildIds *build_ids_new(void)
{
	BuildIds *ids = g_new(BuildIds, 1);
	ids->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	ids->last_mapped = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return ids;
}

void build_ids_free(BuildIds *ids)
{
	g_hash_table_unref(ids->by_name);
	g_hash_table_unref(ids->last_mapped);
	g_free(ids);
}

bool build_ids_is_empty(const BuildIds *ids)
{
	return g_hash_table_size(ids->by_name) == 0;
}

/* Before the size was stored, ids of 16 and 8 bytes were padded with zeros. */
static unsigned unpadded_size(const uint8_t *id)
{
	unsigned size = MODULE_ID_MAX;
	while (size && load_u32(id + size - sizeof(uint32_t)) == 0)
		size -= sizeof(uint32_t);
	return size;
}

/* perf lists the kernel under the path of its vmlinux, if it found one. */
static bool names_kernel_image(uint16_t misc, const char *name)
{
	if ((misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_KERNEL)
		return false;
	g_autofree char *base = g_path_get_basename(name);
	return g_str_has_prefix(name, KERNEL_MAP_NAME) || g_str_has_prefix(base, "vmlinux");
}

static void build_ids_add(BuildIds *ids, const char *name, struct module_id module)
{
	struct module_id *known = g_hash_table_lookup(ids->by_name, name);
	if (!known)
		g_hash_table_insert(ids->by_name, g_strdup(name),
				    g_memdup2(&module, sizeof(module)));
	else if (memcmp(known, &module, sizeof(module)) != 0)
		*known = (struct module_id){ 0 };
}

static struct error *build_ids_read_entry(BuildIds *ids, struct cursor *entries)
{
	cursor_u32(entries);
	uint16_t misc = cursor_u16(entries);
	uint64_t size = cursor_u16(entries);
	struct cursor fields = cursor_over(cursor_span(entries, size - RECORD_HEADER_SIZE));
	TRY(cursor_check(entries, "the list of build-ids"));

	cursor_u32(&fields); /* the machine's pid */
	uint8_t id[BUILD_ID_FIELD_SIZE];
	cursor_copy(&fields, id, sizeof(id));
	const char *name = cursor_string(&fields);
	TRY(cursor_check(&fields, "a build-id"));

	unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
	unsigned id_size = misc & MISC_BUILD_ID_SIZE ? id[MODULE_ID_MAX] : unpadded_size(id);
	if (id_size && mode != PERF_RECORD_MISC_GUEST_KERNEL && mode != PERF_RECORD_MISC_GUEST_USER)
		build_ids_add(ids, names_kernel_image(misc, name) ? KERNEL_MAP_NAME : name,
			      module_id_make(MODULE_BUILD_ID, id, id_size));
	return NULL;
}

struct error *build_ids_read(BuildIds *ids, struct cursor *entries)
{
	while (cursor_left(entries)) {
		if (g_hash_table_size(ids->by_name) == BUILD_IDS_MAX)
			return error_new(ERROR_LIMIT, "more than %d build-ids", BUILD_IDS_MAX);
		TRY(build_ids_read_entry(ids, entries));
	}
	return NULL;
}

static uint64_t path_key(const struct mmap_record *mmap)
{
	return XXH3_64bits_withSeed(mmap->path, strlen(mmap->path),
				    (uint64_t)mmap->major << 32 | mmap->minor);
}

void build_ids_add_mapping(BuildIds *ids, const struct mmap_record *mmap)
{
	/* Without a time it comes from /proc, where one path stands for many containers' files. */
	if (!mmap->time || !mmap->inode)
		return;
	struct last_mapped fresh = { path_key(mmap), mmap->time, mmap->inode,
				     mmap->inode_generation };
	struct last_mapped *last_mapped = g_hash_table_lookup(ids->last_mapped, &fresh.key);
	if (!last_mapped && g_hash_table_size(ids->last_mapped) < PATHS_MAX)
		g_hash_table_add(ids->last_mapped, g_memdup2(&fresh, sizeof(fresh)));
	else if (last_mapped && last_mapped->time <= fresh.time)
		*last_mapped = fresh;
}

static bool is_superseded(const BuildIds *ids, const struct mmap_record *mmap)
{
	uint64_t key = path_key(mmap);
	const struct last_mapped *last =
		mmap->inode ? g_hash_table_lookup(ids->last_mapped, &key) : NULL;
	return last && (last->inode != mmap->inode || (last->generation && mmap->inode_generation &&
						       last->generation != mmap->inode_generation));
}

struct module_id build_ids_find(const BuildIds *ids, const struct mmap_record *mmap)
{
	const char *name =
		g_str_has_prefix(mmap->path, KERNEL_MAP_NAME) ? KERNEL_MAP_NAME : mmap->path;
	const struct module_id *module = g_hash_table_lookup(ids->by_name, name);
	return module && !is_superseded(ids, mmap) ? *module : (struct module_id){ 0 };
}
