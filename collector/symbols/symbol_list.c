#include "collector/symbols/symbol_list.h"

#include "shared/symbols/demangle.h"

enum {
	CANDIDATES_MAX = 4 << 20,
	NAME_BYTES_MAX = 400 << 20,
	NAME_BLOCK = 64 << 10,
	/* Functions that a linker folded into one can have thousands of names. */
	DEMANGLED_ALIASES_MAX = 64,
};

struct symbol_list {
	GArray *candidates;
	GStringChunk *names;
	size_t name_bytes;
	bool unsorted;
};

SymbolList *symbol_list_new(void)
{
	SymbolList *list = g_new0(SymbolList, 1);
	list->candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate));
	list->names = g_string_chunk_new(NAME_BLOCK);
	return list;
}

void symbol_list_free(SymbolList *list)
{
	g_array_unref(list->candidates);
	g_string_chunk_free(list->names);
	g_free(list);
}

struct error *symbol_list_add(SymbolList *list, const struct candidate *candidate)
{
	size_t size = strnlen(candidate->symbol.name, SYMBOL_NAME_MAX);
	if (!size || candidate->symbol.end <= candidate->symbol.start)
		return NULL;
	list->name_bytes += size + 1;
	guint count = list->candidates->len;
	if (count >= CANDIDATES_MAX || list->name_bytes > NAME_BYTES_MAX)
		return error_new(ERROR_LIMIT, "it has more than %d functions or %d MiB of names",
				 CANDIDATES_MAX, NAME_BYTES_MAX >> 20);
	struct candidate copy = *candidate;
	copy.symbol.name = g_string_chunk_insert_len(list->names, copy.symbol.name, (gssize)size);
	if (count && g_array_index(list->candidates, struct candidate, count - 1).symbol.start >
			     copy.symbol.start)
		list->unsorted = true;
	g_array_append_val(list->candidates, copy);
	return NULL;
}

static int candidate_compare(gconstpointer a, gconstpointer b)
{
	const struct candidate *left = a, *right = b;
	return (left->symbol.start > right->symbol.start) -
	       (left->symbol.start < right->symbol.start);
}

/* Fewer leading underscores win, and then the longer name. */
static bool name_beats(const char *name, const char *other)
{
	size_t underscores = strspn(name, "_"), others = strspn(other, "_");
	return underscores != others ? underscores < others : strlen(name) > strlen(other);
}

/* Whether they differ in one digit, as the variants of a C++ constructor or destructor do. */
static bool names_are_variants(const char *a, const char *b)
{
	while (*a && *a == *b)
		a++, b++;
	return g_ascii_isdigit(*a) && g_ascii_isdigit(*b) && strcmp(a + 1, b + 1) == 0;
}

/* perf's choice between a symbol and one that the file lists before it at the same address. */
static bool alias_beats(const struct candidate *later, const struct candidate *earlier,
			bool demangle)
{
	if (later->unsized || earlier->unsized)
		return earlier->unsized;
	if (later->binding != earlier->binding)
		return later->binding > earlier->binding;
	const char *name = later->symbol.name, *other = earlier->symbol.name;
	if (!demangle || strcmp(name, other) == 0 || names_are_variants(name, other))
		return name_beats(name, other);
	g_autofree char *shown = demangle_symbol(name);
	g_autofree char *other_shown = demangle_symbol(other);
	return name_beats(shown, other_shown);
}

/* Leaves one candidate at each address, and returns how many remain. */
static guint aliases_choose(struct candidate *all, guint count)
{
	guint kept = 0, aliases = 0;
	for (guint i = 0; i < count; i++) {
		if (!kept || all[kept - 1].symbol.start != all[i].symbol.start) {
			all[kept++] = all[i];
			aliases = 0;
		} else if (alias_beats(&all[i], &all[kept - 1],
				       ++aliases < DEMANGLED_ALIASES_MAX)) {
			all[kept - 1] = all[i];
		}
	}
	return kept;
}

SymbolTable *symbol_list_finish(SymbolList *list)
{
	if (list->unsorted)
		g_array_sort(list->candidates, candidate_compare); /* stable */
	struct candidate *all = (struct candidate *)list->candidates->data;
	guint count = aliases_choose(all, list->candidates->len);

	g_autofree struct symbol *symbols = g_new(struct symbol, count + 1);
	guint kept = 0;
	bool last_is_sized = false;
	for (guint i = 0; i < count; i++) {
		struct symbol *last = kept ? &symbols[kept - 1] : NULL;
		if (last && last->end > all[i].symbol.start) {
			/* What lies inside a function, a label above all, belongs to it. */
			if (last_is_sized && (all[i].unsized || all[i].symbol.end < last->end))
				continue;
			last->end = all[i].symbol.start;
		}
		symbols[kept++] = all[i].symbol;
		last_is_sized = !all[i].unsized;
	}
	return symbol_table_new(symbols, kept);
}
