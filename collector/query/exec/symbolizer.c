#include "collector/query/exec/symbolizer.h"

#include <inttypes.h>

#include "collector/query/exec/stack_index.h"
#include "collector/query/exec/wait_stacks.h"
#include "collector/query/key_values.h"
#include "collector/query/languages.h"
#include "collector/segment/radix_sort.h"

enum {
	LOCATION_MEMORY = 80,
	MODULE_MEMORY = 256,
	CHAIN_MEMORY = 64,
	/* Walking one stack without an index costs about as much as indexing so many. */
	INDEXED_PER_WALKED = 64,
	SOURCE_DETAILS = LOCATION_FILE | LOCATION_LINE | LOCATION_FUNCTION,
};

/* A frame's location + 1 and whether it matches the focus, in one word; 0 until it is known. */
typedef atomic_uint_least32_t CachedLocation;
enum {
	CACHED_FOCUSED = 1,
	CACHED_SHIFT = 1
};

/* The function at one offset of a module, and the functions that are inlined there. */
struct inline_chain {
	uint64_t offset;
	unsigned count, own;
	uint32_t locations[];
};

/* The symbols of one module under one DSO name. All of the query's dictionaries share them. */
struct module_symbols {
	struct module_id id;
	const char *dso;
	bool in_kernel, is_interpreter;
	bool is_folded; /* in the dictionaries that use this */
	enum language language;
	GMutex loading;
	atomic_bool loaded;
	SymbolTable *table;
	CachedLocation *of_symbol;
	CachedLocation of_cause[UNNAMED_CAUSE_COUNT]; /* with LOCATION_UNNAMED_CAUSE */
	bool source_read;                             /* and any warning has been added */
	bool lacks_source;
	GBytes *source; /* NULL without DWARF, or if the query does not hold it */
	GHashTable *chains, *chains_in_waits; /* by offset, under the mutex */
};

struct symbolizer {
	Symbols *symbols;
	const struct selection *selection;
	unsigned detail;
	Budget *budget;

	GMutex mutex;
	GStringChunk *texts; /* interned, so that locations compare by address */
	GHashTable *modules;
	struct interner locations;
	GPtrArray *warnings;
};

struct frame_names {
	Symbolizer *symbolizer;
	const struct dictionary *dictionary;
	struct module_symbols **modules;
	CachedLocation *of_frame;
	const struct inline_chain *_Atomic *chain_of_frame; /* NULL if the answer shows no DWARF */
	/* For each stack, and NULL unless the selection needs them. */
	bool *focused;
	bool *selected; /* by focus and by language */
	LanguageSet *languages;
	size_t charged;

	GMutex indexing;
	StackIndex *index;
	uint64_t walked; /* stacks, while there is no index */
	WaitStacks *_Atomic waits;
};

static bool is_managed(const struct module_symbols *module)
{
	return source_module_path(module->language) != NULL;
}

static void module_symbols_free(void *data)
{
	struct module_symbols *module = data;

	g_clear_pointer(&module->table, symbol_table_unref);
	g_clear_pointer(&module->source, g_bytes_unref);
	g_clear_pointer(&module->chains, g_hash_table_unref);
	g_clear_pointer(&module->chains_in_waits, g_hash_table_unref);
	g_mutex_clear(&module->loading);
	g_free(module->of_symbol);
	g_free(module);
}

Symbolizer *symbolizer_new(Symbols *symbols, const struct selection *selection, unsigned detail,
			   Budget *budget)
{
	Symbolizer *symbolizer = g_new0(Symbolizer, 1);

	symbolizer->symbols = symbols;
	symbolizer->selection = selection;
	symbolizer->detail = detail;
	symbolizer->budget = budget;
	g_mutex_init(&symbolizer->mutex);
	symbolizer->texts = g_string_chunk_new(1 << 16);
	symbolizer->modules =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, module_symbols_free);
	symbolizer->locations = interner_new(sizeof(struct location));
	symbolizer->warnings = g_ptr_array_new_with_free_func(g_free);
	return symbolizer;
}

void symbolizer_free(Symbolizer *symbolizer)
{
	if (!symbolizer)
		return;
	g_mutex_clear(&symbolizer->mutex);
	g_hash_table_unref(symbolizer->modules);
	g_string_chunk_free(symbolizer->texts);
	interner_clear(&symbolizer->locations);
	g_ptr_array_unref(symbolizer->warnings);
	g_free(symbolizer);
}

uint32_t symbolizer_count(const Symbolizer *symbolizer)
{
	return interner_count(&symbolizer->locations);
}

const struct location *location_at(const Symbolizer *symbolizer, uint32_t number)
{
	return interner_at(&symbolizer->locations, struct location, number);
}

const char *location_symbol(const struct location *location, GString *scratch)
{
	char digits[sizeof("+0x") + 2 * sizeof(location->offset)];
	char *at = &digits[sizeof(digits) - 1];

	if (!location->has_offset)
		return location->name;
	*at = '\0';
	for (uint64_t rest = location->offset; rest || !*at; rest >>= 4)
		*--at = "0123456789abcdef"[rest & 0xf];
	return g_string_append(g_string_append(g_string_assign(scratch, location->name), "+0x"), at)
		->str;
}

const char *location_source_line(const struct location *location, GString *scratch)
{
	if (!*location->file)
		return UNKNOWN_NAME;
	g_string_printf(scratch, "%s:%" PRIu32, location->file, location->line);
	return scratch->str;
}

int location_compare(const struct location *a, const struct location *b)
{
	if (a->name != b->name)
		return strcmp(a->name, b->name);
	if (a->has_offset != b->has_offset)
		return a->has_offset ? 1 : -1;
	if (a->offset != b->offset)
		return a->offset < b->offset ? -1 : 1;
	if (a->dso != b->dso)
		return strcmp(a->dso, b->dso);
	if (a->file != b->file)
		return strcmp(a->file, b->file);
	if (a->line != b->line)
		return a->line < b->line ? -1 : 1;
	if (a->start_line != b->start_line)
		return a->start_line < b->start_line ? -1 : 1;
	if (a->language != b->language)
		return a->language - b->language;
	return a->cause != b->cause ? a->cause - b->cause : a->inlined - b->inlined;
}

const GPtrArray *symbolizer_warnings(const Symbolizer *symbolizer)
{
	return symbolizer->warnings;
}

static struct error *find_module(Symbolizer *symbolizer, const struct dictionary *dictionary,
				 uint32_t number, struct module_symbols **found)
{
	const struct module *module = dictionary_module(dictionary, number);
	g_autofree char *file =
		key_value_of_dso(dictionary_string(dictionary, module->path), module->in_kernel);
	g_autofree char *dso = g_utf8_make_valid(file, -1);
	char hex[MODULE_HEX_SIZE];
	bool ignores_dwarf = module->instance == INSTANCE_WITHOUT_DWARF;
	g_autofree char *key =
		g_strdup_printf("%s %d%d%d %s", module_id_hex(&module->id, hex), module->in_kernel,
				dictionary->is_folded, ignores_dwarf, dso);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&symbolizer->mutex);

	*found = g_hash_table_lookup(symbolizer->modules, key);
	if (*found)
		return NULL;
	*found = g_new0(struct module_symbols, 1);
	(*found)->id = module->id;
	(*found)->dso = g_string_chunk_insert_const(symbolizer->texts, dso);
	(*found)->in_kernel = module->in_kernel;
	(*found)->language =
		module->in_kernel
			? LANGUAGE_KERNEL
			: source_module_language(dictionary_string(dictionary, module->path));
	(*found)->is_folded = dictionary->is_folded;
	(*found)->lacks_source = ignores_dwarf;
	(*found)->is_interpreter = dso_is_interpreter(dso);
	g_mutex_init(&(*found)->loading);
	g_hash_table_insert(symbolizer->modules, g_steal_pointer(&key), *found);
	return budget_charge(symbolizer->budget, MODULE_MEMORY + 2 * (int64_t)strlen(dso));
}

static void add_warning_text(Symbolizer *symbolizer, const char *text)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&symbolizer->mutex);

	/* A module is read once for segments and once for rollup files. */
	if (!g_ptr_array_find_with_equal_func(symbolizer->warnings, text, g_str_equal, NULL))
		g_ptr_array_add(symbolizer->warnings, g_strdup(text));
}

static void add_warning(Symbolizer *symbolizer, const struct module_symbols *module,
			const char *lacking, const struct error *err)
{
	/* A dictionary's frames may all be named at once, also those outside a scope. */
	g_autofree char *text =
		symbolizer->selection->is_scoped
			? g_strdup_printf(
				  "a file has no %s, since its symbols cannot be read: it takes a token without a selector to see which, and why",
				  lacking)
			: g_strdup_printf("%s has no %s: %s", module->dso, lacking, err->message);

	add_warning_text(symbolizer, text);
}

void frame_names_warn(FrameNames *names, const char *text)
{
	add_warning_text(names->symbolizer, text);
}

static bool shows_source(const Symbolizer *symbolizer)
{
	return symbolizer->detail & SOURCE_DETAILS ||
	       (symbolizer->selection->inlines && symbolizer->detail & LOCATION_SYMBOL);
}

/* With the module's mutex held. */
static struct error *read_source(Symbolizer *symbolizer, struct module_symbols *module,
				 GBytes **source)
{
	g_autoptr(Error) err = symbols_get_source(symbolizer->symbols, &module->id, source);

	if (err && err->code != ERROR_DAMAGED && err->code != ERROR_INVALID &&
	    err->code != ERROR_LIMIT)
		return g_steal_pointer(&err);
	if (err && !module->source_read)
		add_warning(symbolizer, module,
			    *source ? "lines or inlined names in places" : "source lines", err);
	module->source_read = true;
	module->lacks_source = !*source;
	return NULL;
}

static struct error *load_source(Symbolizer *symbolizer, struct module_symbols *module)
{
	if (!is_managed(module) && !module->lacks_source)
		TRY(read_source(symbolizer, module, &module->source));
	if (module->source || is_managed(module))
		module->chains = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	if (!module->source)
		return NULL;
	module->chains_in_waits = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	/* The query may hold it long after the cache has let it go. */
	return budget_charge(symbolizer->budget, (int64_t)g_bytes_get_size(module->source));
}

static struct error *load_symbols(Symbolizer *symbolizer, struct module_symbols *module)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&module->loading);

	if (module->loaded)
		return NULL;

	g_autoptr(Error) err =
		module->id.kind == MODULE_UNIDENTIFIED
			? NULL
			: symbols_get(symbolizer->symbols, &module->id, &module->table);
	if (err && err->code != ERROR_DAMAGED)
		return g_steal_pointer(&err);
	if (err)
		add_warning(symbolizer, module, "names", err);

	size_t count = module->table ? symbol_table_count(module->table) : 0;
	module->of_symbol = g_new0(CachedLocation, count);

	struct error *failure =
		!err && shows_source(symbolizer) ? load_source(symbolizer, module) : NULL;
	module->loaded = true;
	TRY(failure);
	return budget_charge(
		symbolizer->budget,
		(int64_t)(count * sizeof(CachedLocation) +
			  symbols_bytes_to_charge(symbolizer->symbols, module->table)));
}

static bool in_focus(const Symbolizer *symbolizer, const struct location *location)
{
	if (!symbolizer->selection->focus)
		return false;

	g_autoptr(GString) scratch = g_string_new(NULL);
	return selection_focuses_on(symbolizer->selection, location_symbol(location, scratch));
}

/* With the mutex held. */
static const char *keep_text(Symbolizer *symbolizer, const char *text)
{
	static const char empty[] = "";

	return text && *text ? g_string_chunk_insert_const(symbolizer->texts, text) : empty;
}

/* A managed function's file is part of its symbol, and so is still true of a folded frame. */
static void forget_line(const Symbolizer *symbolizer, const struct module_symbols *module,
			struct location *location)
{
	location->line = 0;
	if (is_managed(module) &&
	    (symbolizer->detail & (LOCATION_LINE | LOCATION_FUNCTION)) != LOCATION_LINE)
		return;
	location->file = NULL;
	location->start_line = 0;
}

/* Keeps the fields that the query's location detail asks for. With the mutex held. */
static struct location keep_detail(Symbolizer *symbolizer, const struct module_symbols *module,
				   struct location full)
{
	struct location location = { .dso = keep_text(symbolizer, NULL) };

	location.name = location.file = location.dso;
	if (module->is_folded)
		forget_line(symbolizer, module, &full);
	if (symbolizer->detail & LOCATION_DSO) {
		location.dso = module->dso;
		location.in_kernel = module->in_kernel;
	}
	if (symbolizer->detail & (LOCATION_DSO | LOCATION_LANGUAGE))
		location.language = module->language;
	if (symbolizer->detail & LOCATION_SYMBOL) {
		location.name = full.has_offset ? full.name : keep_text(symbolizer, full.name);
		location.offset = full.offset;
		location.has_offset = full.has_offset;
	}
	if (symbolizer->detail & (LOCATION_FILE | LOCATION_LINE))
		location.file = keep_text(symbolizer, full.file);
	if (symbolizer->detail & LOCATION_LINE && *location.file)
		location.line = full.line;
	if (symbolizer->detail & LOCATION_UNNAMED_CAUSE && full.cause) {
		char hex[MODULE_HEX_SIZE];

		location.cause = full.cause;
		location.dso = module->dso;
		location.name = keep_text(symbolizer, module_id_hex(&module->id, hex));
	}
	if (symbolizer->detail & LOCATION_MODULE) {
		char hex[MODULE_HEX_SIZE];

		location.name = keep_text(symbolizer, module_id_hex(&module->id, hex));
		location.language = module->language;
		location.offset = full.offset;
	}
	if (symbolizer->detail & LOCATION_FUNCTION) {
		location.start_line = full.start_line;
		location.inlined = full.inlined;
	}
	return location;
}

/* Interns a location. If full has an offset, its name must be the module's own dso string. */
static struct error *add_location(Symbolizer *symbolizer, const struct module_symbols *module,
				  struct location full, uint32_t *cached)
{
	bool focused = in_focus(symbolizer, &full);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&symbolizer->mutex);
	uint32_t known = interner_count(&symbolizer->locations);
	struct location location = keep_detail(symbolizer, module, full);
	uint32_t number = interner_add(&symbolizer->locations, &location);

	*cached = (number + 1) << CACHED_SHIFT | (focused ? CACHED_FOCUSED : 0);
	if (number < known)
		return NULL;
	return budget_charge(symbolizer->budget,
			     LOCATION_MEMORY + (int64_t)strlen(location.file) +
				     (location.has_offset ? 0 : (int64_t)strlen(location.name)));
}

static uint32_t location_of(uint32_t cached)
{
	return (cached >> CACHED_SHIFT) - 1;
}

/* A return address may lie past the end of the function that made the call. */
static uint64_t instruction_of(const struct frame *frame)
{
	return frame->offset - (frame->role == ROLE_CALLER);
}

static char *shown_name(const char *symbol)
{
	g_autofree char *name = demangle_symbol(symbol);

	return g_utf8_make_valid(name, -1);
}

static char *source_frame_name(const struct source_frame *frame)
{
	return shown_name(*frame->function ? frame->function : UNKNOWN_NAME);
}

static enum unnamed_cause find_symbol(const struct module_symbols *module,
				      const struct frame *frame, uint32_t *index)
{
	if (module->table && symbol_table_find(module->table, instruction_of(frame), index))
		return FRAME_IS_NAMED;
	if (is_managed(module))
		return source_offset_function(frame->offset) == SOURCE_UNNAMED_FUNCTION
			       ? UNNAMED_UNREADABLE
			       : UNNAMED_NOT_ARRIVED;
	if (module->id.kind == MODULE_JIT || g_str_equal(module->dso, ANONYMOUS_DSO))
		return UNNAMED_JIT_CODE;
	if (module->id.kind == MODULE_UNIDENTIFIED)
		return UNNAMED_NO_ID;
	return module->table ? UNNAMED_NO_SYMBOL : UNNAMED_NO_SYMBOL_FILE;
}

/* A managed function is in focus by its bare name too, so that ^run$ finds it. */
static struct error *add_function(Symbolizer *symbolizer, const struct module_symbols *module,
				  uint32_t index, uint32_t line, uint32_t *cached)
{
	struct source_symbol symbol =
		source_symbol_parse(symbol_table_at(module->table, index).name);
	g_autofree char *function = symbol.function;
	g_autofree char *label = source_symbol_label(&symbol, module->language);
	struct location location = {
		.name = symbolizer->detail & LOCATION_FUNCTION ? function : label,
		.file = symbol.file,
		.line = line,
		.start_line = symbol.first_line,
	};

	TRY(add_location(symbolizer, module, location, cached));
	if (in_focus(symbolizer, &(struct location){ .name = function }) ||
	    in_focus(symbolizer, &(struct location){ .name = label }))
		*cached |= CACHED_FOCUSED;
	return NULL;
}

static struct error *add_symbol(Symbolizer *symbolizer, const struct module_symbols *module,
				uint32_t index, uint32_t *cached)
{
	if (is_managed(module))
		return add_function(symbolizer, module, index, 0, cached);

	g_autofree char *name = shown_name(symbol_table_at(module->table, index).name);
	return add_location(symbolizer, module, (struct location){ .name = name }, cached);
}

/* Gives one location to all of a module's frames with this cause, without demangling a name. */
static struct error *name_by_cause(Symbolizer *symbolizer, struct module_symbols *module,
				   enum unnamed_cause cause, uint32_t *cached)
{
	*cached = atomic_load_explicit(&module->of_cause[cause], memory_order_relaxed);
	if (*cached)
		return NULL;
	TRY(add_location(symbolizer, module,
			 (struct location){ .name = UNKNOWN_NAME, .cause = cause }, cached));
	atomic_store_explicit(&module->of_cause[cause], *cached, memory_order_relaxed);
	return NULL;
}

static struct error *name_frame(Symbolizer *symbolizer, struct module_symbols *module,
				const struct frame *frame, uint32_t *cached)
{
	uint32_t index = 0;

	/* Broken stacks are full of addresses that mean nothing: they all share one name. */
	if (frame->module == NO_MODULE)
		return name_by_cause(symbolizer, module, UNNAMED_NO_MAPPING, cached);
	if (symbolizer->detail & LOCATION_MODULE && is_managed(module))
		return add_location(
			symbolizer, module,
			(struct location){ .name = UNKNOWN_NAME,
					   .offset = source_offset_function(frame->offset) },
			cached);
	if (!(symbolizer->detail & (LOCATION_SYMBOL | LOCATION_UNNAMED_CAUSE)) &&
	    !symbolizer->selection->focus)
		return name_by_cause(symbolizer, module, FRAME_IS_NAMED, cached);
	if (!module->loaded)
		TRY(load_symbols(symbolizer, module));

	enum unnamed_cause cause = find_symbol(module, frame, &index);
	if (symbolizer->detail & LOCATION_UNNAMED_CAUSE && !symbolizer->selection->focus)
		return name_by_cause(symbolizer, module, cause, cached);
	/* The offset in a source module means nothing to a reader. */
	if (cause)
		return add_location(
			symbolizer, module,
			(struct location){ .name = module->dso,
					   .offset = is_managed(module) ? 0 : frame->offset,
					   .has_offset = !is_managed(module),
					   .cause = cause },
			cached);

	*cached = atomic_load_explicit(&module->of_symbol[index], memory_order_relaxed);
	if (*cached)
		return NULL;
	TRY(add_symbol(symbolizer, module, index, cached));
	atomic_store_explicit(&module->of_symbol[index], *cached, memory_order_relaxed);
	return NULL;
}

/* Two threads may name one frame at once; both find the same. */
static struct error *cached_location_of(FrameNames *names, uint32_t number, uint32_t *cached)
{
	*cached = atomic_load_explicit(&names->of_frame[number], memory_order_relaxed);
	if (*cached)
		return NULL;

	const struct frame *frame = dictionary_frame(names->dictionary, number);
	TRY(name_frame(names->symbolizer, names->modules[frame->module], frame, cached));
	atomic_store_explicit(&names->of_frame[number], *cached, memory_order_relaxed);
	return NULL;
}

static unsigned find_own_inline(const struct module_symbols *module,
				const struct source_frame *frames, unsigned count)
{
	unsigned own = 0;

	for (unsigned i = 0, highest = 0; i < count; i++) {
		g_autofree char *name = source_frame_name(&frames[i]);
		struct frame_text text = { module->language, module->dso, name, frames[i].file };
		unsigned rank = frame_traits_of(&text).rank;

		if (rank >= highest) {
			highest = rank;
			own = i;
		}
	}
	return own;
}

/*
 * Finds the DWARF frames to show, and returns their count. The first gets the symbol's name. own is
 * NULL except in a wait.
 */
static unsigned find_source(const Symbolizer *symbolizer, const struct module_symbols *module,
			    uint64_t offset, struct source_frame frames[INLINE_DEPTH_MAX],
			    unsigned *own)
{
	unsigned count = source_table_find(span_of_bytes(module->source), offset, frames);
	uint32_t index;

	if (!count || !module->table || !symbol_table_find(module->table, offset, &index))
		return 0;

	const char *function = frames[0].function = symbol_table_at(module->table, index).name;
	unsigned innermost = own ? find_own_inline(module, frames, count) : count - 1;
	if (own)
		*own = symbolizer->selection->inlines ? innermost : 0;
	if (symbolizer->selection->inlines)
		return count;
	if (!(symbolizer->detail & LOCATION_FUNCTION))
		frames[0] = frames[innermost];
	frames[0].function = function;
	return 1;
}

/* Adds an empty chain with room for count locations. */
static struct error *add_chain(Symbolizer *symbolizer, GHashTable *chains, uint64_t offset,
			       unsigned count, struct inline_chain **chain)
{
	size_t size = sizeof(struct inline_chain) + count * sizeof(uint32_t);

	*chain = g_malloc0(size);
	(*chain)->offset = offset;
	g_hash_table_insert(chains, &(*chain)->offset, *chain);
	return budget_charge(symbolizer->budget, CHAIN_MEMORY + (int64_t)size);
}

/* A runtime's inlined functions are frames of their own, so this chain has one link. */
static struct error *make_managed_chain(Symbolizer *symbolizer, struct module_symbols *module,
					uint64_t offset, const struct inline_chain **made)
{
	struct inline_chain *chain = NULL;
	uint32_t index = 0;
	uint32_t cached = 0;

	TRY(add_chain(symbolizer, module->chains, offset, 1, &chain));
	*made = chain;
	if (!module->table || !symbol_table_find(module->table, offset, &index))
		return NULL;
	TRY(add_function(symbolizer, module, index, source_offset_line(offset), &cached));
	chain->locations[chain->count++] = location_of(cached);
	return NULL;
}

static struct error *make_chain(Symbolizer *symbolizer, struct module_symbols *module,
				uint64_t offset, bool in_wait, const struct inline_chain **made)
{
	struct source_frame frames[INLINE_DEPTH_MAX];
	unsigned own = 0;
	unsigned count = find_source(symbolizer, module, offset, frames, in_wait ? &own : NULL);
	struct inline_chain *chain = NULL;

	TRY(add_chain(symbolizer, in_wait ? module->chains_in_waits : module->chains, offset, count,
		      &chain));
	chain->own = own;
	*made = chain;
	for (unsigned i = 0; i < count; i++) {
		g_autofree char *name = source_frame_name(&frames[i]);
		g_autofree char *file = g_utf8_make_valid(frames[i].file, -1);
		uint32_t cached = 0;

		TRY(add_location(symbolizer, module,
				 (struct location){ .name = name,
						    .file = file,
						    .line = frames[i].line,
						    .start_line = frames[i].start_line,
						    .inlined = i > 0 },
				 &cached));
		chain->locations[chain->count++] = location_of(cached);
	}
	return NULL;
}

/* *chain is empty if DWARF does not cover the frame. */
static struct error *find_chain(Symbolizer *symbolizer, struct module_symbols *module,
				const struct frame *frame, bool in_wait,
				const struct inline_chain **chain)
{
	static const struct inline_chain empty;
	uint64_t offset = instruction_of(frame);

	*chain = &empty;
	if (!module->loaded)
		TRY(load_symbols(symbolizer, module));
	if (!module->chains)
		return NULL;

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&module->loading);
	in_wait &= !is_managed(module);
	*chain = g_hash_table_lookup(in_wait ? module->chains_in_waits : module->chains, &offset);
	if (*chain)
		return NULL;
	return is_managed(module) ? make_managed_chain(symbolizer, module, offset, chain)
				  : make_chain(symbolizer, module, offset, in_wait, chain);
}

/* *chain is NULL if the symbol table alone names the frame. */
static struct error *chain_of(FrameNames *names, uint32_t number, bool in_wait,
			      const struct inline_chain **chain)
{
	*chain = NULL;
	if (!names->chain_of_frame)
		return NULL;

	const struct inline_chain *found = in_wait ? NULL : names->chain_of_frame[number];
	if (!found) {
		const struct frame *frame = dictionary_frame(names->dictionary, number);

		TRY(find_chain(names->symbolizer, names->modules[frame->module], frame, in_wait,
			       &found));
		if (!in_wait)
			names->chain_of_frame[number] = found;
	}
	*chain = found->count ? found : NULL;
	return NULL;
}

static const struct module_symbols *module_of(const FrameNames *names, uint32_t frame)
{
	return names->modules[dictionary_frame(names->dictionary, frame)->module];
}

bool frame_names_hide_interpreter(const FrameNames *names, uint32_t stack)
{
	return names->symbolizer->selection->hides_interpreter &&
	       names->languages[stack] & MANAGED_LANGUAGES;
}

static struct error *look_up(FrameNames *names, uint32_t frame, bool hiding, bool in_wait,
			     struct location_chain *out)
{
	const struct inline_chain *chain = NULL;
	uint32_t cached = 0;

	out->count = out->own = 0;
	if (hiding && module_of(names, frame)->is_interpreter)
		return NULL;
	TRY(chain_of(names, frame, in_wait, &chain));
	if (chain) {
		out->count = chain->count;
		out->own = chain->own;
		memcpy(out->locations, chain->locations, chain->count * sizeof(uint32_t));
		return NULL;
	}
	TRY(cached_location_of(names, frame, &cached));
	out->count = 1;
	out->locations[0] = location_of(cached);
	return NULL;
}

struct error *frame_names_lookup(FrameNames *names, uint32_t frame, bool hiding,
				 struct location_chain *chain)
{
	return look_up(names, frame, hiding, false, chain);
}

struct error *frame_names_lookup_in_wait(FrameNames *names, uint32_t frame, bool hiding,
					 struct location_chain *chain)
{
	return look_up(names, frame, hiding, true, chain);
}

struct error *frame_names_traits(FrameNames *names, uint32_t number, struct frame_traits *traits)
{
	const struct frame *frame = dictionary_frame(names->dictionary, number);
	struct module_symbols *module = names->modules[frame->module];
	struct frame_text text = { module->language, module->dso, NULL, "" };
	g_autofree char *function = NULL;
	uint32_t index = 0;

	if (!module->loaded)
		TRY(load_symbols(names->symbolizer, module));
	if (find_symbol(module, frame, &index) == FRAME_IS_NAMED) {
		const char *name = symbol_table_at(module->table, index).name;
		struct source_symbol symbol =
			is_managed(module) ? source_symbol_parse(name)
					   : (struct source_symbol){ shown_name(name), "" };

		text.function = function = symbol.function;
		text.file = symbol.file;
	}
	*traits = frame_traits_of(&text);
	return NULL;
}

struct error *frame_names_waits(FrameNames *names, WaitStacks **stacks)
{
	*stacks = names->waits;
	if (*stacks)
		return NULL;

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&names->indexing);
	if (!names->waits) {
		TRY(budget_track(names->symbolizer->budget, &names->charged,
				 names->charged + wait_stacks_memory(names->dictionary)));
		names->waits = wait_stacks_new(names->dictionary, names);
	}
	*stacks = names->waits;
	return NULL;
}

struct error *frame_names_location(FrameNames *names, uint32_t frame, uint32_t *location)
{
	uint32_t cached = atomic_load_explicit(&names->of_frame[frame], memory_order_relaxed);
	struct location_chain chain;

	if (cached && !names->chain_of_frame) {
		*location = location_of(cached);
		return NULL;
	}
	TRY(frame_names_lookup(names, frame, false, &chain));
	*location = chain.locations[0];
	return NULL;
}

struct error *frame_names_index(FrameNames *names, uint32_t stacks, StackIndex **index)
{
	const struct selection *selection = names->symbolizer->selection;
	Budget *budget = names->symbolizer->budget;
	size_t size = stack_index_memory(names->dictionary);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&names->indexing);

	*index = names->index;
	names->walked += stacks;
	if (*index || selection->hides_interpreter || selection->inlines ||
	    names->walked * INDEXED_PER_WALKED < interner_count(&names->dictionary->stacks) ||
	    (int64_t)size > budget_left(budget) / 2)
		return NULL;
	TRY(budget_track(budget, &names->charged, names->charged + size));
	*index = names->index = stack_index_new(names->dictionary, names);
	return NULL;
}

/*
 * A focus needs one table at a time, so a fleet's DWARF need not fit in the query's memory. While
 * there is room the query keeps a table, which the cache might drop before the next dictionary.
 */
static struct error *borrow_source(Symbolizer *symbolizer, struct module_symbols *module,
				   GBytes **source)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&module->loading);

	if (module->source || module->lacks_source) {
		*source = module->source ? g_bytes_ref(module->source) : NULL;
		return NULL;
	}
	TRY(read_source(symbolizer, module, source));

	int64_t size = *source ? (int64_t)g_bytes_get_size(*source) : 0;
	if (!size || shows_source(symbolizer) ||
	    symbolizer->budget->used + size > symbolizer->budget->limit / 4)
		return NULL;
	module->source = g_bytes_ref(*source);
	return budget_charge(symbolizer->budget, size);
}

/* matches caches the answer for each name of the table, by its address. */
static bool has_inline_in_focus(const Symbolizer *symbolizer, GBytes *source, uint64_t offset,
				GHashTable *matches)
{
	struct source_frame frames[INLINE_DEPTH_MAX];
	unsigned count = source_table_find(span_of_bytes(source), offset, frames);
	void *match = NULL;

	for (unsigned i = 1; i < count && !match; i++) {
		if (g_hash_table_lookup_extended(matches, frames[i].function, NULL, &match))
			continue;

		g_autofree char *name = source_frame_name(&frames[i]);
		match = GINT_TO_POINTER(selection_focuses_on(symbolizer->selection, name));
		g_hash_table_insert(matches, (char *)frames[i].function, match);
	}
	return match;
}

/* The frames are of one module. As in find_source(), DWARF counts only within a symbol. */
static struct error *focus_module(FrameNames *names, const struct sort_entry *frames, size_t count,
				  bool *focused)
{
	struct module_symbols *module = names->modules[frames->key];
	g_autoptr(GHashTable) matches = g_hash_table_new(NULL, NULL);
	g_autoptr(GBytes) source = NULL;
	bool borrowed = false;

	for (const struct sort_entry *at = frames; at < frames + count; at++) {
		const struct frame *frame = dictionary_frame(names->dictionary, at->item);
		uint32_t cached = 0;
		uint32_t index = 0;

		if (frame->role == ROLE_MARKER)
			continue;
		TRY(cached_location_of(names, at->item, &cached));
		focused[at->item] = cached & CACHED_FOCUSED;
		if (focused[at->item] || frame->module == NO_MODULE || is_managed(module) ||
		    find_symbol(module, frame, &index))
			continue;
		if (!borrowed)
			TRY(borrow_source(names->symbolizer, module, &source));
		borrowed = true;
		focused[at->item] = source && has_inline_in_focus(names->symbolizer, source,
								  instruction_of(frame), matches);
	}
	return NULL;
}

/* A frame is in focus by its symbol or by a function inlined there, whatever the answer shows. */
static struct error *focus_frames(FrameNames *names, bool *focused)
{
	uint32_t count = interner_count(&names->dictionary->frames);
	g_autofree struct sort_entry *by_module = g_new(struct sort_entry, count);

	for (uint32_t i = 0; i < count; i++)
		by_module[i] =
			(struct sort_entry){ dictionary_frame(names->dictionary, i)->module, i };
	radix_sort(by_module, count);
	for (uint32_t first = 0, past = 0; first < count; first = past) {
		while (past < count && by_module[past].key == by_module[first].key)
			past++;
		TRY(focus_module(names, &by_module[first], past - first, focused));
	}
	return NULL;
}

static struct error *find_focused(FrameNames *names)
{
	const struct dictionary *dictionary = names->dictionary;
	g_autofree bool *of_frame = g_new0(bool, interner_count(&dictionary->frames));

	TRY(focus_frames(names, of_frame));
	names->focused = g_new0(bool, interner_count(&dictionary->stacks));
	for (uint32_t i = 1; i < interner_count(&dictionary->stacks); i++)
		names->focused[i] = of_frame[dictionary_stack(dictionary, i)->frame] ||
				    names->focused[stack_caller(dictionary, i)];
	return NULL;
}

static LanguageSet *find_languages(const FrameNames *names)
{
	const struct dictionary *dictionary = names->dictionary;
	LanguageSet *languages = g_new0(LanguageSet, interner_count(&dictionary->stacks));

	for (uint32_t i = 1; i < interner_count(&dictionary->stacks); i++)
		languages[i] =
			1 << module_of(names, dictionary_stack(dictionary, i)->frame)->language |
			languages[stack_caller(dictionary, i)];
	return languages;
}

static bool *find_selected(const FrameNames *names)
{
	uint32_t count = interner_count(&names->dictionary->stacks);
	bool *selected = g_new(bool, count);
	bool takes[1 << LANGUAGE_COUNT];

	for (unsigned set = 0; set < G_N_ELEMENTS(takes); set++)
		takes[set] = selection_takes_languages(names->symbolizer->selection, set);
	for (uint32_t i = 0; i < count; i++)
		selected[i] = takes[names->languages[i]] && (!names->focused || names->focused[i]);
	return selected;
}

struct error *frame_names_new(Symbolizer *symbolizer, const struct dictionary *dictionary,
			      FrameNames **out)
{
	g_autoptr(FrameNames) names = g_new0(FrameNames, 1);
	const struct selection *selection = symbolizer->selection;
	bool needs_languages = selection->hides_interpreter || selection->matches_language;
	size_t frames = interner_count(&dictionary->frames);
	size_t chain_bytes = shows_source(symbolizer) ? frames * sizeof(*names->chain_of_frame) : 0;

	names->symbolizer = symbolizer;
	names->dictionary = dictionary;
	g_mutex_init(&names->indexing);
	TRY(budget_track(symbolizer->budget, &names->charged,
			 frames * sizeof(CachedLocation) + chain_bytes +
				 (size_t)interner_count(&dictionary->stacks) *
					 (1 + needs_languages + selection->matches_language)));
	names->of_frame = g_new0(CachedLocation, frames);
	names->chain_of_frame = g_malloc0(chain_bytes);
	names->modules = g_new(struct module_symbols *, interner_count(&dictionary->modules));
	for (uint32_t i = 0; i < interner_count(&dictionary->modules); i++)
		TRY(find_module(symbolizer, dictionary, i, &names->modules[i]));
	if (selection->focus)
		TRY(find_focused(names));
	if (needs_languages)
		names->languages = find_languages(names);
	if (selection->matches_language)
		names->selected = find_selected(names);
	*out = g_steal_pointer(&names);
	return NULL;
}

void frame_names_free(FrameNames *names)
{
	if (!names)
		return;
	budget_release(names->symbolizer->budget, (int64_t)names->charged);
	stack_index_free(names->index);
	wait_stacks_free(names->waits);
	g_mutex_clear(&names->indexing);
	g_free(names->modules);
	g_free(names->of_frame);
	g_free((void *)names->chain_of_frame);
	g_free(names->focused);
	g_free(names->selected);
	g_free(names->languages);
	g_free(names);
}

const bool *frame_names_selected(const FrameNames *names, json_t *labels)
{
	return names->selected && !labels_override_language(labels) ? names->selected
								    : names->focused;
}
