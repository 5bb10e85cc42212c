#include "collector/rollups/frame_folder.h"

#include <xxhash.h>

#include "collector/query/key_values.h"
#include "collector/segment/radix_sort.h"
#include "collector/symbols/source_table.h"
#include "shared/symbols/source_module.h"

struct frame_folder {
	Symbols *symbols;
	struct dictionary *to;
	struct interner classes; /* XXH128_hash_t of the text that describes each */
	GArray *frame_of_class;
	GString *text;
};

FrameFolder *frame_folder_new(Symbols *symbols, struct dictionary *to)
{
	FrameFolder *folder = g_new(FrameFolder, 1);

	*folder = (FrameFolder){ symbols, to, interner_new(sizeof(XXH128_hash_t)),
				 g_array_new(false, true, sizeof(uint32_t)), g_string_new(NULL) };
	return folder;
}

void frame_folder_free(FrameFolder *folder)
{
	if (!folder)
		return;
	interner_clear(&folder->classes);
	g_array_unref(folder->frame_of_class);
	g_string_free(folder->text, true);
	g_free(folder);
}

/* Queries warn of a file that is at fault, and may read it later, so its frames are not folded. */
static struct error *unless_file_is_at_fault(struct error *err)
{
	if (err && err->code != ERROR_DAMAGED && err->code != ERROR_INVALID &&
	    err->code != ERROR_LIMIT)
		return err;
	error_free(err);
	return NULL;
}

/* An agent may withdraw a name from a perf map or jitdump at any time. */
static bool has_lasting_names(const struct module *module, enum language language)
{
	return module->id.kind == MODULE_JIT ? source_module_path(language) != NULL
					     : module->id.kind != MODULE_UNIDENTIFIED;
}

static void append_name(GString *text, const char *name)
{
	g_string_append_len(text, name, (gssize)strlen(name) + 1);
}

/* The folder's text describes the frame's module. source may be NULL. */
static uint32_t find_class(FrameFolder *folder, const SymbolTable *table, GBytes *source,
			   const struct frame *frame)
{
	uint64_t offset = frame->offset - (frame->role == ROLE_CALLER);
	struct source_frame inlined[INLINE_DEPTH_MAX];
	size_t module_size = folder->text->len;
	uint32_t index = 0;

	if (!symbol_table_find(table, offset, &index))
		return 0;
	g_string_append_c(folder->text, (char)frame->role);
	append_name(folder->text, symbol_table_at(table, index).name);

	unsigned depth = source ? source_table_find(span_of_bytes(source), offset, inlined) : 0;
	for (unsigned i = 1; i < depth; i++)
		append_name(folder->text, inlined[i].function);

	XXH128_hash_t hash = XXH3_128bits(folder->text->str, folder->text->len);
	g_string_truncate(folder->text, module_size);
	return interner_add(&folder->classes, &hash) + 1;
}

/* The frames are of one module. */
static struct error *classify(FrameFolder *folder, DictionaryCopier *copier,
			      const struct sort_entry *frames, size_t count)
{
	const struct module *module = dictionary_module(copier->from, frames->key);
	const char *path = dictionary_string(copier->from, module->path);
	enum language language = module->in_kernel ? LANGUAGE_KERNEL : source_module_language(path);
	g_autofree char *dso = key_value_of_dso(path, module->in_kernel);
	g_autoptr(SymbolTable) table = NULL;
	g_autoptr(GBytes) source = NULL;
	uint32_t *instance = &copier->instances[frames->key];

	*instance = module->instance == INSTANCE_WITHOUT_DWARF ? INSTANCE_WITHOUT_DWARF : 0;
	if (!has_lasting_names(module, language))
		return NULL;
	TRY(unless_file_is_at_fault(symbols_get(folder->symbols, &module->id, &table)));
	if (!table)
		return NULL;
	if (module->id.kind != MODULE_JIT && *instance != INSTANCE_WITHOUT_DWARF) {
		g_autoptr(Error) err = symbols_get_source(folder->symbols, &module->id, &source);

		if (err && !source)
			return unless_file_is_at_fault(g_steal_pointer(&err));
		*instance = source ? 0 : INSTANCE_WITHOUT_DWARF;
	}
	append_name(g_string_append_c(g_string_truncate(folder->text, 0), (char)language), dso);
	for (const struct sort_entry *at = frames; at < frames + count; at++)
		copier->class_of_frame[at->item] =
			find_class(folder, table, source, dictionary_frame(copier->from, at->item));
	return NULL;
}

struct error *frame_folder_open(FrameFolder *folder, const struct dictionary *from,
				DictionaryCopier **out)
{
	uint32_t count = interner_count(&from->frames);
	g_autoptr(DictionaryCopier) copier = dictionary_copier_new(folder->to, from);
	g_autofree struct sort_entry *by_module = g_new(struct sort_entry, count);

	copier->class_of_frame = g_new0(uint32_t, count);
	copier->instances = g_new0(uint32_t, interner_count(&from->modules));
	copier->frame_of_class = folder->frame_of_class;
	for (uint32_t i = 0; i < count; i++)
		by_module[i] = (struct sort_entry){ dictionary_frame(from, i)->module, i };
	radix_sort(by_module, count);
	for (uint32_t first = 0, past = 0; first < count; first = past) {
		while (past < count && by_module[past].key == by_module[first].key)
			past++;
		TRY(classify(folder, copier, &by_module[first], past - first));
	}
	g_array_set_size(folder->frame_of_class, interner_count(&folder->classes) + 1);
	*out = g_steal_pointer(&copier);
	return NULL;
}
