#include "collector/export/perf_data/dso_collisions.h"

#include "shared/log.h"

/* Beyond so many files of one name, a further one counts as colliding without a comparison. */
enum {
	COMPARED_MAX = 8
};

struct dso_collisions {
	Symbols *symbols;
	GHashTable *plain;   /* by file name: an array of the struct module_id without an alias */
	GHashTable *checked; /* by "ID NAME" */
};

DsoCollisions *dso_collisions_new(Symbols *symbols)
{
	DsoCollisions *collisions = g_new(DsoCollisions, 1);

	collisions->symbols = symbols;
	collisions->plain = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
						  (GDestroyNotify)g_array_unref);
	collisions->checked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return collisions;
}

void dso_collisions_free(DsoCollisions *collisions)
{
	if (!collisions)
		return;
	g_hash_table_unref(collisions->plain);
	g_hash_table_unref(collisions->checked);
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

bool dso_collisions_check(DsoCollisions *collisions, const struct module_id *module,
			  const char *path)
{
	char hex[MODULE_HEX_SIZE];
	g_autofree char *name = g_path_get_basename(path);
	g_autofree char *key = g_strconcat(module_id_hex(module, hex), " ", name, NULL);
	void *known;

	if (g_hash_table_lookup_extended(collisions->checked, key, NULL, &known))
		return known;

	GArray *plain = g_hash_table_lookup(collisions->plain, name);
	if (!plain) {
		plain = g_array_new(false, false, sizeof(*module));
		g_hash_table_insert(collisions->plain, g_steal_pointer(&name), plain);
	}

	bool collides = collides_with_any(collisions, module, plain);
	if (!collides)
		g_array_append_vals(plain, module, 1);
	g_hash_table_insert(collisions->checked, g_steal_pointer(&key), GINT_TO_POINTER(collides));
	return collides;
}
