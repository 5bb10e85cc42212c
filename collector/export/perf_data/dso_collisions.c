#include "collector/export/perf_data/dso_collisions.h"

#include "shared/log.h"

enum {
	/* Beyond so many files of one name, a further one collides without a comparison. */
	COMPARED_MAX = 8,
	FILE_BYTES = 96,
};

struct file {
	struct module_id module;
	bool checked, collides;
	struct file *next; /* of the same name */
	const char *name;  /* its group's */
};

/* The files of one name. */
struct group {
	struct file *last;
	struct file *unchecked; /* the first of them; all after it are unchecked too */
	GArray *plain;          /* the struct module_id without an alias */
};

struct dso_collisions {
	Symbols *symbols;
	GMutex lock;
	GHashTable *groups; /* by file name */
	GHashTable *files;  /* a set */
};

static void group_free(void *data)
{
	struct group *group = data;

	g_array_unref(group->plain);
	g_free(group);
}

static unsigned file_hash(const void *key)
{
	const struct file *file = key;

	return load_u32(file->module.bytes) ^ g_str_hash(file->name);
}

static gboolean file_equal(const void *left, const void *right)
{
	const struct file *a = left, *b = right;

	return a->module.size == b->module.size &&
	       memcmp(a->module.bytes, b->module.bytes, MODULE_ID_MAX) == 0 &&
	       g_str_equal(a->name, b->name);
}

DsoCollisions *dso_collisions_new(Symbols *symbols)
{
	DsoCollisions *collisions = g_new(DsoCollisions, 1);

	collisions->symbols = symbols;
	g_mutex_init(&collisions->lock);
	collisions->groups = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, group_free);
	collisions->files = g_hash_table_new_full(file_hash, file_equal, g_free, NULL);
	return collisions;
}

void dso_collisions_free(DsoCollisions *collisions)
{
	if (!collisions)
		return;
	g_hash_table_unref(collisions->files);
	g_hash_table_unref(collisions->groups);
	g_mutex_clear(&collisions->lock);
	g_free(collisions);
}

static bool tables_collide(const SymbolTable *a, const SymbolTable *b)
{
	for (uint32_t i = 0, j = 0; i < symbol_table_count(a) && j < symbol_table_count(b);) {
		const struct symbol left = symbol_table_at(a, i), right = symbol_table_at(b, j);

		if (left.start == right.start && left.end == right.end &&
		    !g_str_equal(left.name, right.name))
			return true;
		i += left.start <= right.start;
		j += left.start >= right.start;
	}
	return false;
}

/* An unreadable symbol file gives no names, and must not fail the download. */
static SymbolTable *table_of(const DsoCollisions *collisions, const struct module_id *module)
{
	SymbolTable *table = NULL;

	log_as_warning(symbols_get(collisions->symbols, module, &table));
	return table;
}

static bool collides_with_any(const DsoCollisions *collisions, const struct module_id *module,
			      const GArray *others)
{
	g_autoptr(SymbolTable) table = others->len ? table_of(collisions, module) : NULL;

	if (table && others->len >= COMPARED_MAX)
		return true;
	for (unsigned i = 0; table && i < others->len; i++) {
		g_autoptr(SymbolTable) other =
			table_of(collisions, &g_array_index(others, struct module_id, i));

		if (other && tables_collide(table, other))
			return true;
	}
	return false;
}

static struct file *find_file(DsoCollisions *collisions, const struct module_id *module,
			      const char *path)
{
	g_autofree char *name = g_path_get_basename(path);
	struct file wanted = { .module = *module, .name = name };
	struct file *file = g_hash_table_lookup(collisions->files, &wanted);
	struct group *group = NULL;

	if (file)
		return file;
	if (!g_hash_table_lookup_extended(collisions->groups, name, (void **)&wanted.name,
					  (void **)&group)) {
		group = g_new0(struct group, 1);
		group->plain = g_array_new(false, false, sizeof(*module));
		wanted.name = name;
		g_hash_table_insert(collisions->groups, g_steal_pointer(&name), group);
	}
	file = g_memdup2(&wanted, sizeof(wanted));
	g_hash_table_add(collisions->files, file);
	if (group->last)
		group->last->next = file;
	group->last = file;
	group->unchecked = group->unchecked ?: file;
	return file;
}

void dso_collisions_expect(DsoCollisions *collisions, const struct module_id *module,
			   const char *path)
{
	find_file(collisions, module, path);
}

bool dso_collisions_check(DsoCollisions *collisions, const struct module_id *module,
			  const char *path)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&collisions->lock);
	const struct file *file = find_file(collisions, module, path);

	while (!file->checked) {
		struct group *group = g_hash_table_lookup(collisions->groups, file->name);
		struct file *next = group->unchecked;

		group->unchecked = next->next;
		next->checked = true;
		next->collides = collides_with_any(collisions, &next->module, group->plain);
		if (!next->collides)
			g_array_append_val(group->plain, next->module);
	}
	return file->collides;
}

size_t dso_collisions_memory(const DsoCollisions *collisions)
{
	return (size_t)g_hash_table_size(collisions->files) * FILE_BYTES;
}
