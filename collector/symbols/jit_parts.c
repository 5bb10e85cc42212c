#include "collector/symbols/jit_parts.h"

#include "collector/symbols/stored_file.h"
#include "shared/symbols/jit_part.h"

/* Far above what an agent sends for one module. */
enum {
	PARTS_MAX = 4096,
	TABLE_BYTES_MAX = 256 << 20,
};

struct parts {
	Objects *objects;
	GArray *files; /* struct stored_file */
};

static struct error *list_parts(Catalog *catalog, const struct module_id *module, GArray *files)
{
	char first_hex[MODULE_HEX_SIZE], last_hex[MODULE_HEX_SIZE];
	struct module_id first = jit_part_id(module, 1), last = jit_part_id(module, PARTS_MAX);
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return catalog_list_symbol_files_between(transaction, module_id_hex(&first, first_hex),
						 module_id_hex(&last, last_hex), files);
}

static int compare_symbols(const void *a, const void *b)
{
	const struct symbol *left = a, *right = b;
	return (left->start > right->start) - (left->start < right->start);
}

static bool symbols_agree(const struct symbol *a, const struct symbol *b)
{
	return a->start == b->start && a->end == b->end && g_str_equal(a->name, b->name);
}

SymbolTable *jit_parts_join(const GPtrArray *tables)
{
	g_autoptr(GArray) list = g_array_new(false, false, sizeof(struct symbol));
	for (unsigned i = 0; i < tables->len; i++) {
		for (uint32_t j = 0; j < symbol_table_count(tables->pdata[i]); j++) {
			struct symbol symbol = symbol_table_at(tables->pdata[i], j);
			g_array_append_val(list, symbol);
		}
	}
	g_array_sort(list, compare_symbols);

	struct symbol *all = (struct symbol *)list->data;
	unsigned kept = 0;
	for (unsigned first = 0, past; first < list->len; first = past) {
		bool agreed = !g_str_equal(all[first].name, JIT_WITHDRAWN_NAME);
		uint64_t end = all[first].end;
		for (past = first + 1; past < list->len && all[past].start < end; past++) {
			agreed &= symbols_agree(&all[first], &all[past]);
			end = MAX(end, all[past].end);
		}
		if (agreed)
			all[kept++] = all[first];
	}
	return symbol_table_new(all, kept);
}

static void release_table(void *table)
{
	symbol_table_unref(table);
}

static struct error *load_parts(void *context, GBytes **kept)
{
	const struct parts *parts = context;
	g_autoptr(GPtrArray) tables = g_ptr_array_new_with_free_func(release_table);
	size_t bytes = 0;
	for (unsigned i = 0; i < parts->files->len; i++) {
		struct stored_files stored = {
			.files = { g_array_index(parts->files, struct stored_file, i) }, .count = 1
		};
		SymbolTable *part = NULL;
		TRY(stored_files_read(parts->objects, &stored, &part));
		g_ptr_array_add(tables, part);
		bytes += symbol_table_bytes(part);
		if (bytes > TABLE_BYTES_MAX)
			return error_new(ERROR_DAMAGED, "they take more than %d MiB",
					 TABLE_BYTES_MAX >> 20);
	}
	*kept = symbol_table_wrap(jit_parts_join(tables));
	return NULL;
}

struct error *jit_parts_read(Catalog *catalog, Objects *objects, TableCache *cache,
			     const struct module_id *module, SymbolTable **table)
{
	g_autoptr(GArray) files = g_array_new(false, false, sizeof(struct stored_file));
	struct parts parts = { objects, files };
	*table = NULL;
	TRY(list_parts(catalog, module, files));
	if (!files->len)
		return NULL;

	g_autofree char *key =
		g_strdup_printf("%u parts to %s", files->len,
				g_array_index(files, struct stored_file, files->len - 1).object);
	g_autoptr(GBytes) kept = NULL;
	TRY(error_wrap(table_cache_get(cache, key, load_parts, &parts, &kept),
		       "reading the names of JIT code"));
	*table = symbol_table_unwrap(kept);
	return NULL;
}
