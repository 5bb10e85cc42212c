#include "collector/symbols/symbols.h"

#include <stdio.h>

#include "collector/catalog/orphans.h"
#include "collector/symbols/dwarf_process.h"
#include "collector/symbols/fetcher.h"
#include "collector/symbols/go_lines.h"
#include "collector/symbols/jit_parts.h"
#include "collector/symbols/stored_file.h"
#include "collector/symbols/table_cache.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/symbols/split_dwarf.h"

/* A fleet offers the same modules again and again: one write in this time keeps them. */
#define REFRESH_NS INT64_C(1000000000)

enum {
	DWARF_MEMORY_PER_CACHE_BYTE = 4,
	OUTCOME_OVERHEAD = 4096, /* the part of the cache that a table cannot take */
};

struct symbols {
	Catalog *catalog;
	Objects *objects;
	TableCache *cache;
	uint64_t cache_bytes;
	GMutex reading_dwarf; /* one process at a time */
	Fetcher *fetcher;     /* may be NULL */
};

Symbols *symbols_new(Catalog *catalog, Objects *objects, uint64_t cache_bytes)
{
	Symbols *symbols = g_new(Symbols, 1);
	*symbols = (Symbols){ catalog, objects, table_cache_new(cache_bytes), cache_bytes };
	g_mutex_init(&symbols->reading_dwarf);
	return symbols;
}

void symbols_free(Symbols *symbols)
{
	if (!symbols)
		return;
	g_clear_pointer(&symbols->fetcher, fetcher_free);
	table_cache_free(symbols->cache);
	g_mutex_clear(&symbols->reading_dwarf);
	g_free(symbols);
}

static struct error *keep_fetched(void *context, const struct module_id *module, int fd,
				  Reservation *reservation)
{
	Symbols *symbols = context;
	bool stored;
	return symbols_put(symbols, reservation, module, fd, &stored);
}

void symbols_use_servers(Symbols *symbols, Store *store)
{
	symbols->fetcher = fetcher_new(
		&(struct fetcher_options){ store, SYMBOL_FILE_MAX, keep_fetched, symbols });
}

static struct error *symbols_list(Symbols *symbols, const char *module, struct stored_files *stored)
{
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(symbols->catalog, TRANSACTION_READ, &transaction));
	return catalog_get_symbol_files(transaction, module, stored);
}

struct loading {
	Symbols *symbols;
	const struct stored_files *stored;
};

/* kind tells the tables that are made of the same files apart. There is at least one file. */
static struct error *symbols_cached(Symbols *symbols, const char *hex,
				    const struct stored_files *stored, const char *kind,
				    table_loader *load, GBytes **table)
{
	g_autofree char *key =
		g_strconcat(kind, " ", stored->files[stored->count - 1].object, NULL);
	struct error *err = table_cache_get(symbols->cache, key, load,
					    &(struct loading){ symbols, stored }, table);
	if (err && err->code == ERROR_DAMAGED)
		log_as_warning(
			stored_files_mark_damaged(symbols->catalog, symbols->objects, stored));
	return error_wrap(err, "reading the %s of %s", kind, hex);
}

static struct error *load_names(void *context, GBytes **kept)
{
	const struct loading *loading = context;
	SymbolTable *table = NULL;
	TRY(stored_files_read(loading->symbols->objects, loading->stored, &table));
	*kept = symbol_table_wrap(table);
	return NULL;
}

static struct error *symbols_load(Symbols *symbols, const char *hex,
				  const struct stored_files *stored, SymbolTable **table)
{
	g_autoptr(GBytes) kept = NULL;
	if (!stored->count)
		return NULL;
	TRY(symbols_cached(symbols, hex, stored, "symbols", load_names, &kept));
	*table = symbol_table_unwrap(kept);
	return NULL;
}

/*
 * The catalog is asked every time, and a table is kept under the name of its newest object. So an
 * upload shows at once, whichever collector took it.
 */
struct error *symbols_get(Symbols *symbols, const struct module_id *module, SymbolTable **table)
{
	*table = NULL;
	if (!module->size)
		return NULL;
	if (module->kind == MODULE_JIT)
		return jit_parts_read(symbols->catalog, symbols->objects, symbols->cache, module,
				      table);
	char hex[MODULE_HEX_SIZE];
	struct stored_files stored;
	TRY(symbols_list(symbols, module_id_hex(module, hex), &stored));
	if (symbols->fetcher && module->kind == MODULE_BUILD_ID &&
	    !(stored.contents & CONTENTS_SYMTAB) && fetcher_ask(symbols->fetcher, module, module))
		TRY(symbols_list(symbols, hex, &stored));
	return symbols_load(symbols, hex, &stored, table);
}

size_t symbols_bytes_to_charge(const Symbols *symbols, const SymbolTable *table)
{
	return table && symbol_tables_bytes_in_all() > symbols->cache_bytes
		       ? symbol_table_bytes(table)
		       : 0;
}

static struct error *load_supplement_id(void *context, GBytes **kept)
{
	const struct loading *loading = context;
	g_auto(ElfImage) image = { 0 };
	TRY(stored_file_open(loading->symbols->objects,
			     stored_files_find(loading->stored, CONTENTS_DWARF), &image));
	struct module_id id = elf_file_supplement(image.elf, NULL);
	*kept = g_bytes_new(&id, sizeof(id));
	return NULL;
}

/* The dwz file to which the stored DWARF refers; unidentified if there is none. */
static struct error *supplement_id(Symbols *symbols, const char *hex,
				   const struct stored_files *stored, struct module_id *id)
{
	g_autoptr(GBytes) kept = NULL;
	*id = (struct module_id){ 0 };
	if (!(stored->contents & CONTENTS_DWARF))
		return NULL;
	TRY(symbols_cached(symbols, hex, stored, "dwz link", load_supplement_id, &kept));
	memcpy(id, g_bytes_get_data(kept, NULL), sizeof(*id));
	return NULL;
}

/* Lists module's files, after asking the servers for the DWARF that they lack. */
static struct error *symbols_list_dwarf(Symbols *symbols, const struct module_id *module,
					const char *hex, struct stored_files *stored)
{
	struct module_id supplement;
	TRY(symbols_list(symbols, hex, stored));
	if (!symbols->fetcher || module->kind != MODULE_BUILD_ID)
		return NULL;
	if (!(stored->contents & CONTENTS_DWARF) && fetcher_ask(symbols->fetcher, module, module))
		TRY(symbols_list(symbols, hex, stored));
	TRY(supplement_id(symbols, hex, stored, &supplement));
	if (supplement.size && !(stored->contents & CONTENTS_SUPPLEMENT) &&
	    fetcher_ask(symbols->fetcher, &supplement, module))
		TRY(symbols_list(symbols, hex, stored));
	return NULL;
}

static struct error *load_source(void *context, GBytes **outcome)
{
	const struct loading *loading = context;
	Symbols *symbols = loading->symbols;
	const struct stored_file *supplement =
		stored_files_find(loading->stored, CONTENTS_SUPPLEMENT);
	struct dwarf_job job = {
		.memory_max = symbols->cache_bytes * DWARF_MEMORY_PER_CACHE_BYTE,
		.table_max = MAX(symbols->cache_bytes, OUTCOME_OVERHEAD) - OUTCOME_OVERHEAD,
		.has_supplement = supplement != NULL,
	};
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&symbols->reading_dwarf);
	g_auto(ElfImage) image = { 0 };
	g_auto(Fd) fd = -1;
	g_auto(Fd) supplement_fd = -1;

	/* The images are opened only to check their checksums. */
	TRY(stored_files_layout(symbols->objects, loading->stored, &job.layout));
	TRY(stored_file_open_fd(symbols->objects,
				stored_files_find(loading->stored, CONTENTS_DWARF), &image, &fd));
	elf_image_clear(&image);
	if (supplement)
		TRY(stored_file_open_fd(symbols->objects, supplement, &image, &supplement_fd));
	elf_image_clear(&image);
	return dwarf_process_run(&job, fd, supplement_fd, outcome);
}

/* Empty for all but Go programs. */
static struct error *load_go_lines(void *context, GBytes **kept)
{
	const struct loading *loading = context;
	g_autoptr(GByteArray) table = g_byte_array_new();
	g_auto(ElfImage) image = { 0 };
	TRY(stored_file_open(loading->symbols->objects,
			     stored_files_find(loading->stored, CONTENTS_LAYOUT), &image));
	TRY(go_lines_convert(image.elf, loading->symbols->cache_bytes, table));
	*kept = g_byte_array_free_to_bytes(g_steal_pointer(&table));
	return NULL;
}

static struct error *symbols_get_go_lines(Symbols *symbols, const char *hex,
					  const struct stored_files *stored, GBytes **table)
{
	if (!(stored->contents & CONTENTS_LAYOUT))
		return NULL;
	TRY(symbols_cached(symbols, hex, stored, "Go table", load_go_lines, table));
	if (g_bytes_get_size(*table) == 0)
		g_clear_pointer(table, g_bytes_unref);
	return NULL;
}

struct error *symbols_get_source(Symbols *symbols, const struct module_id *module, GBytes **table)
{
	char hex[MODULE_HEX_SIZE];
	struct stored_files stored;
	g_autoptr(GBytes) outcome = NULL;
	*table = NULL;
	if (!module->size)
		return NULL;
	TRY(symbols_list_dwarf(symbols, module, module_id_hex(module, hex), &stored));
	if (!(stored.contents & CONTENTS_DWARF))
		return symbols_get_go_lines(symbols, hex, &stored, table);
	TRY(symbols_cached(symbols, hex, &stored, "DWARF", load_source, &outcome));
	return dwarf_outcome_read(outcome, table);
}

struct error *symbols_get_dwarf(Symbols *symbols, const struct module_id *module,
				struct module_dwarf **dwarf)
{
	char hex[MODULE_HEX_SIZE];
	struct stored_files stored;
	TRY(symbols_list_dwarf(symbols, module, module_id_hex(module, hex), &stored));
	return module_dwarf_read(symbols->objects, &stored, dwarf);
}

static bool elf_has_code(Elf *elf)
{
	GElf_Shdr header;
	return elf_section_named(elf, ".text", &header) && header.sh_type == SHT_PROGBITS;
}

struct error *symbols_get_file(Symbols *symbols, const struct module_id *module, bool code,
			       GBytes **file)
{
	char hex[MODULE_HEX_SIZE];
	struct stored_files stored;
	TRY(symbols_list(symbols, module_id_hex(module, hex), &stored));
	for (unsigned wanted = CONTENTS_DWARF; wanted; wanted >>= 1) {
		/* A client caches what it gets, so a file without names would hide better ones. */
		if (wanted == CONTENTS_LAYOUT && !code)
			break;
		for (unsigned i = 0; i < stored.count; i++) {
			if (!(stored.files[i].contents & wanted))
				continue;
			g_auto(ElfImage) image = { 0 };
			TRY(stored_file_open(symbols->objects, &stored.files[i], &image));
			if (code && !elf_has_code(image.elf))
				continue;
			*file = g_mapped_file_get_bytes(image.mapping);
			return NULL;
		}
	}
	return error_new(ERROR_NOT_FOUND, "there is no %s for %s",
			 code ? "executable" : "debug file", hex);
}

struct error *symbols_offer(Symbols *symbols, const struct module_id *module,
			    struct wanted_symbols *wanted)
{
	char hex[MODULE_HEX_SIZE];
	struct stored_files stored;
	TRY(symbols_list(symbols, module_id_hex(module, hex), &stored));
	int64_t now = catalog_now(symbols->catalog, NULL);
	if (stored.count && now - stored.files[0].arrival >= REFRESH_NS) {
		g_autoptr(Transaction) transaction = NULL;
		TRY(transaction_begin(symbols->catalog, TRANSACTION_WRITE_ROWS, &transaction));
		TRY(catalog_touch_symbol_files(transaction, hex, now));
		/* Retention may have removed files since they were listed. */
		TRY(catalog_get_symbol_files(transaction, hex, &stored));
		TRY(transaction_commit(transaction));
	}
	wanted->layout = !(stored.contents & CONTENTS_LAYOUT);
	wanted->dwarf = !(stored.contents & CONTENTS_DWARF);
	return NULL;
}

static struct error *check_file(Elf *elf, const struct module_id *module)
{
	char found_hex[MODULE_HEX_SIZE];
	struct module_id found = elf_file_build_id(elf);
	if (!found.size)
		return error_new(ERROR_INVALID,
				 "it has no build-id, or is cut short; link with -Wl,--build-id");
	if (!build_ids_match(&found, module))
		return error_new(ERROR_INVALID, "its build-id is %s; upload it under that name",
				 module_id_hex(&found, found_hex));
	GElf_Ehdr header;
	if (!gelf_getehdr(elf, &header) || (header.e_type != ET_EXEC && header.e_type != ET_DYN))
		return error_new(ERROR_INVALID, "it is neither a program nor a shared library");
	size_t sections;
	if (elf_getshdrnum(elf, &sections) != 0 || sections != header.e_shnum)
		return error_new(ERROR_INVALID, "it is cut short");
	if (!elf_contents(elf))
		return error_new(ERROR_INVALID, "it has neither code nor symbols");
	return NULL;
}

static bool is_needed_supplement(Symbols *symbols, const char *hex,
				 const struct stored_files *stored, struct module_id found)
{
	struct module_id needed;
	g_autoptr(Error) err = supplement_id(symbols, hex, stored, &needed);
	return !err && build_ids_match(&found, &needed);
}

/* A stored supplement is never replaced, so the package of another build must not get in. */
static struct error *check_package(Symbols *symbols, const struct stored_files *stored,
				   Elf *package)
{
	const struct stored_file *own = stored_files_find(stored, CONTENTS_DWARF);
	g_auto(ElfImage) image = { 0 };
	if (!own)
		return error_new(ERROR_INVALID, "upload the binary or its debug file first");
	TRY(stored_file_open(symbols->objects, own, &image));
	g_autoptr(GArray) skeletons = skeletons_list(image.elf);
	if (!split_file_count_matches(package, (void *)skeletons->data, skeletons->len))
		return error_new(ERROR_INVALID, "it has none of the module's units");
	return NULL;
}

/* Whether the supplement inside an agent's symbol file is that of the stored DWARF. */
static bool supplement_fits(Symbols *symbols, const char *hex, const struct stored_files *stored,
			    Elf *elf)
{
	/* dwz may have run twice on a build, and the wrong supplement gives wrong names. */
	struct module_id dwz = elf_file_supplement(elf, NULL);
	/* Split units have ids of their own. */
	return !dwz.size || is_needed_supplement(symbols, hex, stored, dwz);
}

/* Leaves *stored false if another upload has brought the same contents meanwhile. */
static struct error *commit_file(Symbols *symbols, struct stored_file *file, bool *stored)
{
	g_autoptr(Transaction) transaction = NULL;
	struct stored_files before;
	TRY(transaction_begin(symbols->catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_get_symbol_files(transaction, file->module, &before));
	if (!(file->contents & ~before.contents))
		return NULL;
	TRY(catalog_check_not_swept(transaction, file->object));
	file->arrival = catalog_now(symbols->catalog, NULL);
	TRY(catalog_touch_symbol_files(transaction, file->module, file->arrival));
	TRY(catalog_add_symbol_file(transaction, file));
	/* A commit that reports failure may still have happened. */
	*stored = true;
	return transaction_commit(transaction);
}

static struct error *store_file(Symbols *symbols, int fd, struct stored_file *file, bool *stored)
{
	g_autofree char *object = objects_new_name("symbols");
	g_strlcpy(file->object, object, sizeof(file->object));
	TRY(objects_move_file(symbols->objects, object, fd));
	struct error *err = commit_file(symbols, file, stored);
	if (!*stored)
		log_as_warning(objects_delete(symbols->objects, object));
	return err;
}

/* Symbols arrive because their module is being sampled, so a query will soon need them. */
static struct error *symbols_preload(Symbols *symbols, const char *hex)
{
	struct stored_files stored;
	g_autoptr(SymbolTable) table = NULL;
	TRY(symbols_list(symbols, hex, &stored));
	return symbols_load(symbols, hex, &stored, &table);
}

struct error *symbols_put(Symbols *symbols, Reservation *reservation,
			  const struct module_id *module, int fd, bool *stored)
{
	*stored = false;
	char hex[MODULE_HEX_SIZE];
	module_id_hex(module, hex);
	g_auto(ElfImage) image = { 0 };
	TRY(error_wrap(elf_image_open(fd, &image), "the symbol file for %s", hex));

	struct stored_file file = { .size = image.size, .digest = image.digest };
	module_id_hex(module, file.module);
	struct stored_files before;
	TRY(symbols_list(symbols, hex, &before));
	if (is_needed_supplement(symbols, hex, &before, elf_file_build_id(image.elf))) {
		file.contents = CONTENTS_SUPPLEMENT;
	} else if (elf_file_is_package(image.elf)) {
		TRY(error_wrap(check_package(symbols, &before, image.elf), "the .dwp file for %s",
			       hex));
		file.contents = CONTENTS_SUPPLEMENT;
	} else {
		TRY(error_wrap(check_file(image.elf, module), "the symbol file for %s", hex));
		file.contents = elf_contents(image.elf);
		if (before.contents & CONTENTS_DWARF
			    ? !supplement_fits(symbols, hex, &before, image.elf)
			    : !(file.contents & CONTENTS_DWARF))
			file.contents &= ~CONTENTS_SUPPLEMENT;
	}
	if (!(file.contents & ~before.contents))
		return NULL;

	/* What cannot be read now would fail every query later. */
	struct layout layout = layout_read(image.elf);
	g_autoptr(SymbolTable) table = NULL;
	TRY(error_wrap(elf_names_read(image.elf, &layout, &table), "the symbol file for %s", hex));
	if (reservation)
		TRY(reservation_grow(reservation, file.size,
				     g_get_monotonic_time() + SPACE_WAIT_US));
	TRY(store_file(symbols, fd, &file, stored));
	if (reservation)
		reservation_clear(reservation);
	log_as_warning(symbols_preload(symbols, hex));
	return NULL;
}

struct error *symbols_verify(Catalog *catalog, Objects *objects)
{
	g_autoptr(GArray) files = g_array_new(false, false, sizeof(struct stored_file));
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_all_symbol_files(transaction, files));

	unsigned damaged = 0;
	for (unsigned i = 0; i < files->len; i++) {
		const struct stored_file *file = &g_array_index(files, struct stored_file, i);
		g_auto(ElfImage) image = { 0 };
		g_autoptr(Error) err = stored_file_open(objects, file, &image);
		if (!err)
			continue;
		if (err->code != ERROR_DAMAGED)
			return g_steal_pointer(&err);
		printf("%s, the symbols of %s, is damaged: %s\n", file->object, file->module,
		       err->message);
		damaged++;
	}
	if (!damaged)
		return NULL;
	return error_new(ERROR_DAMAGED, "%u of %u symbol files are damaged", damaged, files->len);
}
