#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>

#include "collector/export/cache_path.h"
#include "collector/export/merge.h"
#include "collector/export/routes.h"
#include "collector/query/choice.h"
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
	bool has_namesake; /* see namesakes.h */
	bool is_aliased;   /* in the perf.data of this very selection */
};

/* A part of the archive that is still to be written. */
struct tar_step {
	struct archive_entry *entry; /* starts the next file; or NULL, to go on with bytes */
	GBytes *bytes;
	size_t written;
};

typedef struct bundle {
	Symbols *symbols;
	Survey *survey; /* keeps retention from the members */
	bool with_dwarf;
	GQueue steps; /* of the current member, whose DWARF is too large to send in one piece */
	GPtrArray *members;
	GHashTable *ids;   /* members by id */
	GHashTable *names; /* the first member of each file name */
	unsigned next;
	struct archive *tar; /* NULL once it is closed */
	GByteArray *out;     /* only while a piece is being made */
} Bundle;

static void member_free(void *data)
{
	struct member *member = data;

	g_free(member->path);
	g_free(member);
}

static void step_free(void *data)
{
	struct tar_step *step = data;

	archive_entry_free(step->entry);
	g_bytes_unref(step->bytes);
	g_free(step);
}

static void bundle_free(void *context)
{
	Bundle *bundle = context;

	g_queue_clear_full(&bundle->steps, step_free);
	bundle->out = NULL;
	g_clear_pointer(&bundle->tar, archive_write_free);
	g_hash_table_unref(bundle->ids);
	g_hash_table_unref(bundle->names);
	g_ptr_array_unref(bundle->members);
	survey_free(bundle->survey);
	g_free(bundle);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bundle, bundle_free)

static void bundle_add(void *context, const struct module_id *module, const char *path, bool image)
{
	Bundle *bundle = context;
	char id[MODULE_HEX_SIZE];
	struct member *member = g_hash_table_lookup(bundle->ids, module_id_hex(module, id));

	if (!module->size)
		return;
	if (!member) {
		member = g_new(struct member, 1);
		*member = (struct member){ .module = *module,
					   .path = g_strdup(image ? KERNEL_MAP_NAME : path),
					   .image = image };
		g_strlcpy(member->id, id, sizeof(member->id));
		g_ptr_array_add(bundle->members, member);
		g_hash_table_insert(bundle->ids, member->id, member);
	}
	if (image)
		return;

	/* Whether or not they clash here, so that the archive serves a part of its selection too.
	 */
	char *name = g_path_get_basename(path);
	struct member *first = g_hash_table_lookup(bundle->names, name) ?: member;
	g_hash_table_replace(bundle->names, name, first);
	if (first != member)
		first->has_namesake = member->has_namesake = true;
}

static void bundle_add_user_file(void *context, const struct module_id *module, const char *path,
				 bool is_aliased)
{
	Bundle *bundle = context;
	char id[MODULE_HEX_SIZE];

	bundle_add(bundle, module, path, false);

	struct member *member = g_hash_table_lookup(bundle->ids, module_id_hex(module, id));
	if (member)
		member->is_aliased |= is_aliased;
}

static la_ssize_t tar_output(struct archive *tar, void *context, const void *data, size_t size)
{
	Bundle *bundle = context;

	if (bundle->out)
		put_bytes(bundle->out, data, size);
	return (la_ssize_t)size;
}

static struct error *tar_check(Bundle *bundle, la_ssize_t status)
{
	if (status >= ARCHIVE_OK)
		return NULL;
	return error_new(ERROR_FAILED, "writing symbols.tar: %s",
			 archive_error_string(bundle->tar) ?: "libarchive failed");
}

/* A symbolic link if target is set, else a file. It bears no time, so it never changes. */
static void plan_entry(Bundle *bundle, const char *path, const char *target, uint64_t size)
{
	struct tar_step *step = g_new0(struct tar_step, 1);

	step->entry = archive_entry_new();
	archive_entry_copy_pathname(step->entry, path);
	archive_entry_set_mode(step->entry, target ? AE_IFLNK | 0777 : AE_IFREG | 0644);
	archive_entry_copy_symlink(step->entry, target);
	archive_entry_set_size(step->entry, (la_int64_t)size);
	/* GNU tar warns of time 0. */
	archive_entry_set_mtime(step->entry, 1, 0);
	g_queue_push_tail(&bundle->steps, step);
}

/* Takes start. rest, which may be NULL, holds the GBytes that follow it. */
static void plan_file(Bundle *bundle, const char *directory, const char *name, GBytes *start,
		      const GPtrArray *rest)
{
	g_autofree char *path = g_strdup_printf("%s/%s", directory, name);
	unsigned count = rest ? rest->len : 0;
	uint64_t size = g_bytes_get_size(start);

	for (unsigned i = 0; i < count; i++)
		size += g_bytes_get_size(rest->pdata[i]);
	plan_entry(bundle, path, NULL, size);
	for (unsigned i = 0; i <= count; i++) {
		struct tar_step step = { .bytes = i ? g_bytes_ref(rest->pdata[i - 1]) : start };
		g_queue_push_tail(&bundle->steps, g_memdup2(&step, sizeof(step)));
	}
}

static struct error *take_step(Bundle *bundle)
{
	struct tar_step *step = g_queue_peek_head(&bundle->steps);
	struct span bytes = step->entry ? (struct span){ 0 } : span_of_bytes(step->bytes);
	size_t size = MIN(bytes.size - step->written, PIECE_BYTES);

	if (step->entry)
		TRY(tar_check(bundle, archive_write_header(bundle->tar, step->entry)));
	if (size)
		TRY(tar_check(bundle,
			      archive_write_data(bundle->tar, bytes.data + step->written, size)));
	step->written += size;
	if (step->written == bytes.size)
		step_free(g_queue_pop_head(&bundle->steps));
	return NULL;
}

static void symbol_clear(void *data)
{
	g_free((char *)((struct symbol *)data)->name);
}

/* With the API's names, so that none depends on how the reader's perf demangles. */
static GArray *displayed_symbols(const SymbolTable *table)
{
	GArray *symbols =
		g_array_sized_new(false, false, sizeof(struct symbol), symbol_table_count(table));

	g_array_set_clear_func(symbols, symbol_clear);
	for (uint32_t i = 0; i < symbol_table_count(table); i++) {
		struct symbol symbol = symbol_table_at(table, i);

		symbol.name = symbol_display_name(symbol.name);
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

static struct error *add_member(Bundle *bundle, const struct member *member)
{
	g_autoptr(SymbolTable) table = NULL;

	TRY(symbols_get(bundle->symbols, &member->module, &table));
	if (!table)
		return NULL;

	/* perf reads no lines for a kernel that it has from kallsyms. */
	g_autoptr(ModuleDwarf) dwarf = NULL;
	if (bundle->with_dwarf && !member->image)
		TRY(symbols_get_dwarf(bundle->symbols, &member->module, &dwarf));

	g_autoptr(GArray) symbols = displayed_symbols(table);
	if (member->has_namesake)
		repeat_symbols(symbols, offset_alias(&member->module));

	struct symbol_file file = { .module = member->module,
				    .base = member->image ? 0 : symbol_table_base(table),
				    .offset_alias =
					    member->is_aliased ? offset_alias(&member->module) : 0,
				    .spare_sections = !member->image,
				    .symbols = (const struct symbol *)symbols->data,
				    .count = symbols->len };
	g_autofree char *directory = cache_directory(member->path, member->id, bundle->ids);
	g_autofree char *link = g_strdup_printf(".build-id/%.2s/%s", member->id, member->id + 2);
	g_autofree char *target = g_strconcat("../../", directory, NULL);

	if (dwarf) {
		file.extras = (const struct symbol_file_section *)(void *)dwarf->sections->data;
		file.extra_count = dwarf->sections->len;
	}
	plan_file(bundle, directory, elf_name(member), encoded(put_elf, &file),
		  dwarf ? dwarf->content : NULL);
	if (dwarf && dwarf->supplement)
		plan_file(bundle, directory, SUPPLEMENT_FILE_NAME, g_bytes_ref(dwarf->supplement),
			  NULL);
	if (member->image)
		plan_file(bundle, directory, "kallsyms", encoded(put_kallsyms, &file), NULL);
	/* An id of one byte leaves no name for its link. */
	if (member->module.size > 1)
		plan_entry(bundle, link, target, 0);
	return NULL;
}

static bool bundle_has_more(const Bundle *bundle)
{
	return bundle->steps.length || bundle->next < bundle->members->len;
}

static struct error *bundle_next(void *context, GByteArray *out)
{
	Bundle *bundle = context;

	bundle->out = out;
	while (bundle_has_more(bundle) && out->len < PIECE_BYTES)
		TRY(bundle->steps.length ? take_step(bundle)
					 : add_member(bundle, g_ptr_array_index(bundle->members,
										bundle->next++)));
	if (bundle->tar && !bundle_has_more(bundle)) {
		TRY(tar_check(bundle, archive_write_close(bundle->tar)));
		g_clear_pointer(&bundle->tar, archive_write_free);
	}
	return NULL;
}

static struct error *find_members(Bundle *bundle, struct service *service, Request *request)
{
	const struct translator_options options = { .hit = bundle_add_user_file,
						    .context = bundle };
	struct summary summary;
	uint64_t size;

	TRY(survey_new(service, request, &bundle->survey));
	kernel_space_each(bundle->survey->kernels, bundle_add, bundle);
	return merge_measure(bundle->survey, &options, &(Stash){ .overflowed = true }, &size,
			     &summary);
}

struct error *route_symbols_tar(struct service *service, Request *request)
{
	g_autoptr(Bundle) bundle = g_new0(Bundle, 1);

	bundle->symbols = service->symbols;
	bundle->members = g_ptr_array_new_with_free_func(member_free);
	bundle->ids = g_hash_table_new(g_str_hash, g_str_equal);
	bundle->names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	bundle->tar = archive_write_new();
	TRY(request_flag(request, "dwarf", true, &bundle->with_dwarf));
	TRY(find_members(bundle, service, request));
	/* GNU's format takes long names as the bytes that they are, whatever the locale. */
	TRY(tar_check(bundle, archive_write_set_format_gnutar(bundle->tar)));
	TRY(tar_check(bundle,
		      archive_write_open2(bundle->tar, bundle, NULL, tar_output, NULL, NULL)));

	const struct reply_stream stream = { .content_type = "application/x-tar",
					     .file_name = "symbols.tar",
					     .next = bundle_next,
					     .release = bundle_free,
					     .context = g_steal_pointer(&bundle) };
	request_reply_stream(request, &stream);
	return NULL;
}
