#include "collector/export/namesakes.h"

#include "shared/log.h"

/* Further files of one name are taken to clash, rather than compared with so many. */
enum {
	COMPARED_MAX = 8
};

struct namesakes {
	Symbols *symbols;
	GHashTable *plain;    /* by file name: an array of the struct module_id without an alias */
	GHashTable *verdicts; /* by "ID NAME" */
};

Namesakes *namesakes_new(Symbols *symbols)
{
	Namesakes *namesakes = g_new(Namesakes, 1);

	namesakes->symbols = symbols;
	namesakes->plain = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
						 (GDestroyNotify)g_array_unref);
	namesakes->verdicts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return namesakes;
}

void namesakes_free(Namesakes *namesakes)
{
	if (!namesakes)
		return;
	g_hash_table_unref(namesakes->plain);
	g_hash_table_unref(namesakes->verdicts);
	g_free(namesakes);
}

static bool tables_clash(const SymbolTable *a, const SymbolTable *b)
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

/* A symbol file that cannot be read names nothing, and must not cost the samples. */
static SymbolTable *table_of(const Namesakes *namesakes, const struct module_id *module)
{
	SymbolTable *table = NULL;

	log_as_warning(symbols_get(namesakes->symbols, module, &table));
	return table;
}

static bool clashes_with_any(const Namesakes *namesakes, const struct module_id *module,
			     const GArray *others)
{
	g_autoptr(SymbolTable) table = others->len ? table_of(namesakes, module) : NULL;

	if (table && others->len >= COMPARED_MAX)
		return true;
	for (unsigned i = 0; table && i < others->len; i++) {
		g_autoptr(SymbolTable) other =
			table_of(namesakes, &g_array_index(others, struct module_id, i));

		if (other && tables_clash(table, other))
			return true;
	}
	return false;
}

bool namesakes_clash(Namesakes *namesakes, const struct module_id *module, const char *path)
{
	char hex[MODULE_HEX_SIZE];
	g_autofree char *name = g_path_get_basename(path);
	g_autofree char *key = g_strconcat(module_id_hex(module, hex), " ", name, NULL);
	void *verdict;

	if (g_hash_table_lookup_extended(namesakes->verdicts, key, NULL, &verdict))
		return verdict;

	GArray *plain = g_hash_table_lookup(namesakes->plain, name);
	if (!plain) {
		plain = g_array_new(false, false, sizeof(*module));
		g_hash_table_insert(namesakes->plain, g_steal_pointer(&name), plain);
	}

	bool clash = clashes_with_any(namesakes, module, plain);
	if (!clash)
		g_array_append_vals(plain, module, 1);
	g_hash_table_insert(namesakes->verdicts, g_steal_pointer(&key), GINT_TO_POINTER(clash));
	return clash;
}
