/*
 * Writes symbols.tar: a build-id cache for perf, with a symbol file for each module that the
 * selection's samples fall into.
 */
#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>

#include "collector/export/export.h"
#include "collector/export/perf_data/cache_path.h"
#include "collector/export/perf_data/merge.h"
#include "collector/export/perf_data/wide_merge.h"
#include "collector/query/exec/scope_scan.h"
#include "collector/query/languages.h"
#include "collector/symbols/symbols.h"
#include "shared/perf/alias.h"
#include "shared/symbols/symbol_file.h"

/* Any address serves: perf moves the table to where the file says that _text is. */
#define KALLSYMS_BASE UINT64_C(0xffffffff81000000)

enum {
	PIECE_BYTES = 256 << 10
};

struct member {
	char id[MODULE_HEX_SIZE];
	struct module_id module;
	char *path;
	bool image;
	bool shares_file_name; /* see dso_collisions.h */
	bool is_aliased;       /* in the perf.data of this very selection */
};

/* A part of the archive that is still to be written. */
struct tar_part {
	struct archive_entry *entry; /* starts the next file; or NULL, to go on with bytes */
	GBytes *bytes;
	size_t written;
};

typedef struct symbols_tar {
	Symbols *symbols;
	Prescan *prescan;    /* keeps retention from removing the members */
	SampledModules *own; /* for a scope of tasks, or NULL */
	bool with_dwarf;
	GQueue pending; /* of the current member, whose DWARF is too large to send in one piece */
	GMutex lock;    /* held to add a member */
	GPtrArray *members;
	GHashTable *ids;   /* members by id */
	GHashTable *names; /* the first member of each file name */
	unsigned next;
	struct archive *writer; /* NULL once it is closed */
	GByteArray *out;        /* only while a piece is being made */
} SymbolsTar;

static void member_free(void *data)
{
	struct member *member = data;

	g_free(member->path);
	g_free(member);
}

static void tar_part_free(void *data)
{
	struct tar_part *part = data;

	archive_entry_free(part->entry);
	g_bytes_unref(part->bytes);
	g_free(part);
}

static void symbols_tar_free(void *context)
{
	SymbolsTar *tar = context;

	g_queue_clear_full(&tar->pending, tar_part_free);
	tar->out = NULL;
	g_clear_pointer(&tar->writer, archive_write_free);
	g_hash_table_unref(tar->ids);
	g_hash_table_unref(tar->names);
	g_ptr_array_unref(tar->members);
	prescan_free(tar->prescan);
	sampled_modules_free(tar->own);
	g_mutex_clear(&tar->lock);
	g_free(tar);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SymbolsTar, symbols_tar_free)

static void symbols_tar_add(void *context, const struct module_id *module, const char *path,
			    bool image)
{
	SymbolsTar *tar = context;
	char id[MODULE_HEX_SIZE];
	struct member *member = g_hash_table_lookup(tar->ids, module_id_hex(module, id));

	if (!module->size)
		return;
	if (!member) {
		member = g_new(struct member, 1);
		*member = (struct member){ .module = *module,
					   .path = g_strdup(image ? KERNEL_MAP_NAME : path),
					   .image = image };
		g_strlcpy(member->id, id, sizeof(member->id));
		g_ptr_array_add(tar->members, member);
		g_hash_table_insert(tar->ids, member->id, member);
	}
	if (image)
		return;

	/*
	 * Files of one name are marked even if they do not collide here, so that the archive also
	 * serves a download of a part of its selection.
	 */
	char *name = g_path_get_basename(path);
	struct member *first = g_hash_table_lookup(tar->names, name) ?: member;
	g_hash_table_replace(tar->names, name, first);
	if (first != member)
		first->shares_file_name = member->shares_file_name = true;
}

static void symbols_tar_add_user_file(void *context, const struct module_id *module,
				      const char *path, bool is_aliased)
{
	SymbolsTar *tar = context;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&tar->lock);
	char id[MODULE_HEX_SIZE];

	symbols_tar_add(tar, module, path, false);

	struct member *member = g_hash_table_lookup(tar->ids, module_id_hex(module, id));
	if (!member)
		return;
	member->is_aliased |= is_aliased;
	/* A wide download meets its files in an order that depends on how they are stored. */
	if (tar->prescan->is_wide && !member->image && strcmp(path, member->path) < 0) {
		g_free(member->path);
		member->path = g_strdup(path);
	}
}

static la_ssize_t tar_output(struct archive *writer, void *context, const void *data, size_t size)
{
	SymbolsTar *tar = context;

	if (tar->out)
		put_bytes(tar->out, data, size);
	return (la_ssize_t)size;
}

static struct error *tar_check(SymbolsTar *tar, la_ssize_t status)
{
	if (status >= ARCHIVE_OK)
		return NULL;
	return error_new(ERROR_FAILED, "writing symbols.tar: %s",
			 archive_error_string(tar->writer) ?: "libarchive failed");
}

/* A symbolic link if target is set, else a file. It bears no time, so it never changes. */
static void queue_entry(SymbolsTar *tar, const char *path, const char *target, uint64_t size)
{
	struct tar_part *part = g_new0(struct tar_part, 1);

	part->entry = archive_entry_new();
	archive_entry_copy_pathname(part->entry, path);
	archive_entry_set_mode(part->entry, target ? AE_IFLNK | 0777 : AE_IFREG | 0644);
	archive_entry_copy_symlink(part->entry, target);
	archive_entry_set_size(part->entry, (la_int64_t)size);
	/* GNU tar warns of time 0. */
	archive_entry_set_mtime(part->entry, 1, 0);
	g_queue_push_tail(&tar->pending, part);
}

/* Takes start. rest, which may be NULL, holds the GBytes that follow it. */
static void queue_file(SymbolsTar *tar, const char *directory, const char *name, GBytes *start,
		       const GPtrArray *rest)
{
	g_autofree char *path = g_strdup_printf("%s/%s", directory, name);
	unsigned count = rest ? rest->len : 0;
	uint64_t size = g_bytes_get_size(start);

	for (unsigned i = 0; i < count; i++)
		size += g_bytes_get_size(rest->pdata[i]);
	queue_entry(tar, path, NULL, size);
	for (unsigned i = 0; i <= count; i++) {
		struct tar_part part = { .bytes = i ? g_bytes_ref(rest->pdata[i - 1]) : start };
		g_queue_push_tail(&tar->pending, g_memdup2(&part, sizeof(part)));
	}
}

static struct error *write_pending(SymbolsTar *tar)
{
	struct tar_part *part = g_queue_peek_head(&tar->pending);
	struct span bytes = part->entry ? (struct span){ 0 } : span_of_bytes(part->bytes);
	size_t size = MIN(bytes.size - part->written, PIECE_BYTES);

	if (part->entry)
		TRY(tar_check(tar, archive_write_header(tar->writer, part->entry)));
	if (size)
		TRY(tar_check(tar,
			      archive_write_data(tar->writer, bytes.data + part->written, size)));
	part->written += size;
	if (part->written == bytes.size)
		tar_part_free(g_queue_pop_head(&tar->pending));
	return NULL;
}

static void symbol_clear(void *data)
{
	g_free((char *)((struct symbol *)data)->name);
}

static char *displayed_name(const char *name, enum language language)
{
	if (language == LANGUAGE_NATIVE)
		return demangle_symbol(name);

	struct source_symbol symbol = source_symbol_parse(name);
	char *label = source_symbol_label(&symbol, language);
	g_free(symbol.function);
	return label;
}

/* Demangles the names as the API does, so that none depends on how the reader's perf would. */
static GArray *displayed_symbols(const SymbolsTar *tar, const struct member *member,
				 const SymbolTable *table)
{
	enum language language = source_module_language(member->path);
	GArray *symbols =
		g_array_sized_new(false, false, sizeof(struct symbol), symbol_table_count(table));

	g_array_set_clear_func(symbols, symbol_clear);
	for (uint32_t i = 0; i < symbol_table_count(table); i++) {
		struct symbol symbol = symbol_table_at(table, i);

		/* A source module has the functions of all of a host's processes. */
		if (tar->own && language != LANGUAGE_NATIVE &&
		    !sampled_modules_have_function(tar->own, &member->module, symbol.start))
			continue;
		symbol.name = displayed_name(symbol.name, language);
		g_array_append_val(symbols, symbol);
	}
	return symbols;
}

static void repeat_symbols(GArray *symbols, uint64_t distance)
{
	for (unsigned i = 0, count = symbols->len; i < count; i++) {
		struct symbol own = g_array_index(symbols, struct symbol, i);
		struct symbol copy = { own.start + distance, own.end + distance,
				       g_strdup(own.name) };

		g_array_append_val(symbols, copy);
	}
}

static void put_kallsyms_line(GByteArray *out, uint64_t offset, char type, const char *name)
{
	g_autofree char *line =
		g_strdup_printf("%016" PRIx64 " %c %s", KALLSYMS_BASE + offset, type, name);

	put_bytes(out, g_strdelimit(line, "\t\n", ' '), strlen(line));
	put_u8(out, '\n');
}

static void put_kallsyms(GByteArray *out, const struct symbol_file *file)
{
	/* perf relocates by an absolute symbol, and names nothing after it. */
	put_kallsyms_line(out, 0, 'A', "_text");
	put_kallsyms_line(out, 0, 'A', "_stext");
	for (size_t i = 0; i < file->count; i++)
		put_kallsyms_line(out, file->symbols[i].start, 'T', file->symbols[i].name);
}

static GBytes *encoded(void (*encode)(GByteArray *, const struct symbol_file *),
		       const struct symbol_file *file)
{
	GByteArray *content = g_byte_array_new();

	encode(content, file);
	return g_byte_array_free_to_bytes(content);
}

static void put_elf(GByteArray *out, const struct symbol_file *file)
{
	symbol_file_encode(file, out);
}

/*
 * perf takes "elf" for the program itself: annotate would look for code there, and not at the
 * program's path. It reads a download's main kernel from "kallsyms", and any other from "debug".
 */
static const char *elf_name(const struct member *member)
{
	return g_str_equal(member->path, "[vdso]") ? "vdso" : "debug";
}

static struct error *add_member(SymbolsTar *tar, const struct member *member)
{
	g_autoptr(SymbolTable) table = NULL;

	TRY(symbols_get(tar->symbols, &member->module, &table));
	if (!table)
		return NULL;

	/* perf reads no lines for a kernel that it has from kallsyms. */
	g_autoptr(ModuleDwarf) dwarf = NULL;
	if (tar->with_dwarf && !member->image)
		TRY(symbols_get_dwarf(tar->symbols, &member->module, &dwarf));

	g_autoptr(GArray) symbols = displayed_symbols(tar, member, table);
	if (member->shares_file_name)
		repeat_symbols(symbols, offset_alias(&member->module));

	struct symbol_file file = { .module = member->module,
				    .base = member->image ? 0 : symbol_table_base(table),
				    .offset_alias =
					    member->is_aliased ? offset_alias(&member->module) : 0,
				    .spare_sections = !member->image,
				    .symbols = (const struct symbol *)symbols->data,
				    .count = symbols->len };
	g_autofree char *directory = cache_path_make(member->path, member->id, tar->ids);
	g_autofree char *link = g_strdup_printf(".build-id/%.2s/%s", member->id, member->id + 2);
	g_autofree char *target = g_strconcat("../../", directory, NULL);

	if (dwarf) {
		file.extras = (const struct symbol_file_section *)(void *)dwarf->sections->data;
		file.extra_count = dwarf->sections->len;
	}
	queue_file(tar, directory, elf_name(member), encoded(put_elf, &file),
		   dwarf ? dwarf->content : NULL);
	if (dwarf && dwarf->supplement)
		queue_file(tar, directory, SUPPLEMENT_FILE_NAME, g_bytes_ref(dwarf->supplement),
			   NULL);
	if (member->image)
		queue_file(tar, directory, "kallsyms", encoded(put_kallsyms, &file), NULL);
	/* An id of one byte leaves no name for its link. */
	if (member->module.size > 1)
		queue_entry(tar, link, target, 0);
	return NULL;
}

static bool symbols_tar_has_more(const SymbolsTar *tar)
{
	return tar->pending.length || tar->next < tar->members->len;
}

static struct error *symbols_tar_next(void *context, GByteArray *out)
{
	SymbolsTar *tar = context;

	tar->out = out;
	while (symbols_tar_has_more(tar) && out->len < PIECE_BYTES)
		TRY(tar->pending.length
			    ? write_pending(tar)
			    : add_member(tar, g_ptr_array_index(tar->members, tar->next++)));
	if (tar->writer && !symbols_tar_has_more(tar)) {
		TRY(tar_check(tar, archive_write_close(tar->writer)));
		g_clear_pointer(&tar->writer, archive_write_free);
	}
	return NULL;
}

static int member_compare(const void *left, const void *right)
{
	return strcmp((*(struct member *const *)left)->id, (*(struct member *const *)right)->id);
}

static struct error *find_members(SymbolsTar *tar)
{
	const struct translator_options options = { .on_file = symbols_tar_add_user_file,
						    .context = tar };
	struct sample_summary summary;
	uint64_t size;

	kernel_space_each(tar->prescan->kernels, symbols_tar_add, tar);
	if (!tar->prescan->is_wide)
		return merge_measure(tar->prescan, &options, &(PassCache){ .overflowed = true },
				     &size, &summary);

	g_autoptr(WideMerge) merge = NULL;
	TRY(wide_merge_new(tar->prescan, &options, &merge));
	TRY(wide_merge_measure(merge, &size, &summary));
	g_ptr_array_sort(tar->members, member_compare);
	return NULL;
}

struct error *export_symbols_tar(struct query_context context, struct selection *selection,
				 const struct perf_data_options *options,
				 struct export_result *result)
{
	g_autoptr(SymbolsTar) tar = g_new0(SymbolsTar, 1);

	g_mutex_init(&tar->lock);
	tar->symbols = context.symbols;
	tar->members = g_ptr_array_new_with_free_func(member_free);
	tar->ids = g_hash_table_new(g_str_hash, g_str_equal);
	tar->names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	tar->writer = archive_write_new();
	tar->with_dwarf = options->dwarf;
	TRY(prescan_new(context, selection, options, &tar->prescan));
	TRY(find_members(tar));
	if (selection->scopes_tasks)
		TRY(scope_find_modules(context, selection, &tar->own));
	/* GNU's format takes long names as the bytes that they are, whatever the locale. */
	TRY(tar_check(tar, archive_write_set_format_gnutar(tar->writer)));
	TRY(tar_check(tar, archive_write_open2(tar->writer, tar, NULL, tar_output, NULL, NULL)));

	result->warnings = replay_warnings(tar->prescan->replay);
	result->stream = (struct byte_stream){ .content_type = "application/x-tar",
					       .file_name = "symbols.tar",
					       .next = symbols_tar_next,
					       .release = symbols_tar_free,
					       .context = g_steal_pointer(&tar) };
	return NULL;
}
