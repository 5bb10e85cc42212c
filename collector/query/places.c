#include "collector/query/places.h"

#include <inttypes.h>

#include "collector/query/dso_name.h"
#include "collector/segment/sort.h"

enum {
	PLACE_MEMORY = 80,
	MODULE_MEMORY = 256,
	CHAIN_MEMORY = 64,
	SOURCE_DETAILS = PLACE_FILE | PLACE_LINE | PLACE_FUNCTION,
};

/* A frame's place + 1 and whether it matches the focus, in one word; 0 until it is known. */
typedef atomic_uint_least32_t Naming;
enum {
	NAMING_FOCUSED = 1,
	NAMING_SHIFT = 1
};

/* What DWARF makes of one offset of a module. */
struct chain {
	uint64_t offset;
	unsigned count;
	uint32_t places[];
};

/* A module under one file name, as all dictionaries of the query share it. */
struct named_module {
	struct module_id id;
	const char *dso;
	bool in_kernel;
	GMutex loading;
	atomic_bool loaded;
	SymbolTable *table;
	Naming *of_symbol;
	Naming of_gap[GAP_NO_SYMBOL + 1]; /* with PLACE_GAP */
	bool source_read;                 /* so its problem, if it has one, is known */
	bool lacks_source;
	GBytes *source;     /* NULL without DWARF, or if the query does not hold it */
	GHashTable *chains; /* by offset, under the mutex */
};

struct places {
	Symbols *symbols;
	const struct selection *selection;
	unsigned detail;
	Budget *budget;

	GMutex mutex;
	GStringChunk *texts; /* each once, so that keys compare by address */
	GHashTable *modules;
	struct interner all;
	GPtrArray *problems;
};

struct frame_names {
	Places *places;
	const struct dictionary *dictionary;
	struct named_module **modules;
	Naming *of_frame;
	const struct chain *_Atomic *chain_of_frame; /* NULL if the answer shows no DWARF */
	bool *focused;
	size_t charged;
};

static void named_module_free(void *data)
{
	struct named_module *module = data;

	g_clear_pointer(&module->table, symbol_table_unref);
	g_clear_pointer(&module->source, g_bytes_unref);
	g_clear_pointer(&module->chains, g_hash_table_unref);
	g_mutex_clear(&module->loading);
	g_free(module->of_symbol);
	g_free(module);
}

Places *places_new(Symbols *symbols, const struct selection *selection, unsigned detail,
		   Budget *budget)
{
	Places *places = g_new0(Places, 1);

	places->symbols = symbols;
	places->selection = selection;
	places->detail = detail;
	places->budget = budget;
	g_mutex_init(&places->mutex);
	places->texts = g_string_chunk_new(1 << 16);
	places->modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, named_module_free);
	places->all = interner_new(sizeof(struct place));
	places->problems = g_ptr_array_new_with_free_func(g_free);
	return places;
}

void places_free(Places *places)
{
	if (!places)
		return;
	g_mutex_clear(&places->mutex);
	g_hash_table_unref(places->modules);
	g_string_chunk_free(places->texts);
	interner_clear(&places->all);
	g_ptr_array_unref(places->problems);
	g_free(places);
}

uint32_t places_count(const Places *places)
{
	return interner_count(&places->all);
}

const struct place *place_at(const Places *places, uint32_t number)
{
	return interner_at(&places->all, struct place, number);
}

const char *place_symbol(const struct place *place, GString *scratch)
{
	char digits[sizeof("+0x") + 2 * sizeof(place->offset)];
	char *at = &digits[sizeof(digits) - 1];

	if (!place->has_offset)
		return place->name;
	*at = '\0';
	for (uint64_t rest = place->offset; rest || !*at; rest >>= 4)
		*--at = "0123456789abcdef"[rest & 0xf];
	return g_string_append(g_string_append(g_string_assign(scratch, place->name), "+0x"), at)
		->str;
}

const char *place_source_line(const struct place *place, GString *scratch)
{
	if (!*place->file)
		return UNKNOWN_NAME;
	g_string_printf(scratch, "%s:%" PRIu32, place->file, place->line);
	return scratch->str;
}

int place_compare(const struct place *a, const struct place *b)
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
	return a->gap != b->gap ? a->gap - b->gap : a->inlined - b->inlined;
}

const GPtrArray *places_problems(const Places *places)
{
	return places->problems;
}

static struct error *find_module(Places *places, const struct dictionary *dictionary,
				 uint32_t number, struct named_module **found)
{
	const struct module *module = dictionary_module(dictionary, number);
	g_autofree char *file =
		dso_name(dictionary_string(dictionary, module->path), module->in_kernel);
	g_autofree char *dso = g_utf8_make_valid(file, -1);
	char hex[MODULE_HEX_SIZE];
	g_autofree char *key = g_strdup_printf("%s %d %s", module_id_hex(&module->id, hex),
					       module->in_kernel, dso);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&places->mutex);

	*found = g_hash_table_lookup(places->modules, key);
	if (*found)
		return NULL;
	*found = g_new0(struct named_module, 1);
	(*found)->id = module->id;
	(*found)->dso = g_string_chunk_insert_const(places->texts, dso);
	(*found)->in_kernel = module->in_kernel;
	g_mutex_init(&(*found)->loading);
	g_hash_table_insert(places->modules, g_steal_pointer(&key), *found);
	return budget_charge(places->budget, MODULE_MEMORY + 2 * (int64_t)strlen(dso));
}

static void add_problem(Places *places, const struct named_module *module, const char *lacking,
			const struct error *err)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&places->mutex);

	g_ptr_array_add(places->problems,
			g_strdup_printf("%s has no %s: %s", module->dso, lacking, err->message));
}

static bool shows_source(const Places *places)
{
	return places->detail & SOURCE_DETAILS ||
	       (places->selection->inlines && places->detail & PLACE_SYMBOL);
}

/* With the module's mutex held. */
static struct error *read_source(Places *places, struct named_module *module, GBytes **source)
{
	g_autoptr(Error) err = symbols_get_source(places->symbols, &module->id, source);

	if (err && err->code != ERROR_DAMAGED && err->code != ERROR_INVALID &&
	    err->code != ERROR_LIMIT)
		return g_steal_pointer(&err);
	if (err && !module->source_read)
		add_problem(places, module,
			    *source ? "lines or inlined names in places" : "source lines", err);
	module->source_read = true;
	module->lacks_source = !*source;
	return NULL;
}

static struct error *load_source(Places *places, struct named_module *module)
{
	TRY(read_source(places, module, &module->source));
	if (!module->source)
		return NULL;
	module->chains = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	/* The query may hold it long after the cache has let it go. */
	return budget_charge(places->budget, (int64_t)g_bytes_get_size(module->source));
}

static struct error *load_symbols(Places *places, struct named_module *module)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&module->loading);

	if (module->loaded)
		return NULL;

	g_autoptr(Error) err = module->id.kind == MODULE_UNIDENTIFIED
				       ? NULL
				       : symbols_get(places->symbols, &module->id, &module->table);
	if (err && err->code != ERROR_DAMAGED)
		return g_steal_pointer(&err);
	if (err)
		add_problem(places, module, "names", err);

	size_t count = module->table ? symbol_table_count(module->table) : 0;
	module->of_symbol = g_new0(Naming, count);

	struct error *failure = !err && shows_source(places) ? load_source(places, module) : NULL;
	module->loaded = true;
	TRY(failure);
	return budget_charge(places->budget, (int64_t)(count * sizeof(Naming)));
}

static bool in_focus(const Places *places, const struct place *place)
{
	if (!places->selection->focus)
		return false;

	g_autoptr(GString) scratch = g_string_new(NULL);
	return selection_focuses_on(places->selection, place_symbol(place, scratch));
}

/* With the mutex held. */
static const char *keep_text(Places *places, const char *text)
{
	static const char empty[] = "";

	return text && *text ? g_string_chunk_insert_const(places->texts, text) : empty;
}

/* Leaves what the query tells places apart by. With the mutex held. */
static struct place narrow(Places *places, const struct named_module *module, struct place full)
{
	struct place place = { .dso = keep_text(places, NULL) };

	place.name = place.file = place.dso;
	if (places->detail & PLACE_DSO) {
		place.dso = module->dso;
		place.in_kernel = module->in_kernel;
	}
	if (places->detail & PLACE_SYMBOL) {
		place.name = full.has_offset ? full.name : keep_text(places, full.name);
		place.offset = full.offset;
		place.has_offset = full.has_offset;
	}
	if (places->detail & (PLACE_FILE | PLACE_LINE))
		place.file = keep_text(places, full.file);
	if (places->detail & PLACE_LINE && *place.file)
		place.line = full.line;
	if (places->detail & PLACE_GAP && full.gap) {
		char hex[MODULE_HEX_SIZE];

		place.gap = full.gap;
		place.dso = module->dso;
		place.name = keep_text(places, module_id_hex(&module->id, hex));
	}
	if (places->detail & PLACE_FUNCTION) {
		place.start_line = full.start_line;
		place.inlined = full.inlined;
	}
	return place;
}

/* full has its name, which is the module's own text if it has an offset. */
static struct error *add_place(Places *places, const struct named_module *module, struct place full,
			       uint32_t *naming)
{
	bool focused = in_focus(places, &full);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&places->mutex);
	uint32_t known = interner_count(&places->all);
	struct place place = narrow(places, module, full);
	uint32_t number = interner_add(&places->all, &place);

	*naming = (number + 1) << NAMING_SHIFT | (focused ? NAMING_FOCUSED : 0);
	if (number < known)
		return NULL;
	return budget_charge(places->budget,
			     PLACE_MEMORY + (int64_t)strlen(place.file) +
				     (place.has_offset ? 0 : (int64_t)strlen(place.name)));
}

static uint32_t place_of(uint32_t naming)
{
	return (naming >> NAMING_SHIFT) - 1;
}

/* A return address may lie past the end of the function that made the call. */
static uint64_t instruction_of(const struct frame *frame)
{
	return frame->offset - (frame->role == ROLE_CALLER);
}

static char *shown_name(const char *symbol)
{
	g_autofree char *name = symbol_display_name(symbol);

	return g_utf8_make_valid(name, -1);
}

static char *source_frame_name(const struct source_frame *frame)
{
	return shown_name(*frame->function ? frame->function : UNKNOWN_NAME);
}

static enum name_gap gap_of(const struct named_module *module, const struct frame *frame,
			    uint32_t *index)
{
	if (module->id.kind == MODULE_UNIDENTIFIED)
		return GAP_NO_ID;
	if (!module->table)
		return GAP_NO_SYMBOL_FILE;
	return symbol_table_find(module->table, instruction_of(frame), index) ? GAP_NONE
									      : GAP_NO_SYMBOL;
}

/* Where only the gap matters, no name needs demangling. */
static struct error *name_gap(Places *places, struct named_module *module, enum name_gap gap,
			      uint32_t *naming)
{
	*naming = atomic_load_explicit(&module->of_gap[gap], memory_order_relaxed);
	if (*naming)
		return NULL;
	TRY(add_place(places, module, (struct place){ .name = UNKNOWN_NAME, .gap = gap }, naming));
	atomic_store_explicit(&module->of_gap[gap], *naming, memory_order_relaxed);
	return NULL;
}

static struct error *name_frame(Places *places, struct named_module *module,
				const struct frame *frame, uint32_t *naming)
{
	uint32_t index = 0;

	/* Broken stacks are full of addresses that mean nothing: they all share one name. */
	if (frame->module == NO_MODULE)
		return name_gap(places, module, GAP_NO_MAPPING, naming);
	if (!(places->detail & (PLACE_SYMBOL | PLACE_GAP)) && !places->selection->focus)
		return name_gap(places, module, GAP_NONE, naming);
	if (!module->loaded)
		TRY(load_symbols(places, module));

	enum name_gap gap = gap_of(module, frame, &index);
	if (places->detail & PLACE_GAP && !places->selection->focus)
		return name_gap(places, module, gap, naming);
	if (gap)
		return add_place(places, module,
				 (struct place){ .name = module->dso,
						 .offset = frame->offset,
						 .has_offset = true,
						 .gap = gap },
				 naming);

	*naming = atomic_load_explicit(&module->of_symbol[index], memory_order_relaxed);
	if (*naming)
		return NULL;

	g_autofree char *name = shown_name(symbol_table_at(module->table, index).name);
	TRY(add_place(places, module, (struct place){ .name = name }, naming));
	atomic_store_explicit(&module->of_symbol[index], *naming, memory_order_relaxed);
	return NULL;
}

/* Two threads may name one frame at once; both find the same. */
static struct error *naming_of(FrameNames *names, uint32_t number, uint32_t *naming)
{
	*naming = atomic_load_explicit(&names->of_frame[number], memory_order_relaxed);
	if (*naming)
		return NULL;

	const struct frame *frame = dictionary_frame(names->dictionary, number);
	TRY(name_frame(names->places, names->modules[frame->module], frame, naming));
	atomic_store_explicit(&names->of_frame[number], *naming, memory_order_relaxed);
	return NULL;
}

/* The frames of the source that the query shows, the first under its symbol. 0 if there is none. */
static unsigned find_source(const Places *places, const struct named_module *module,
			    uint64_t offset, struct source_frame frames[INLINE_DEPTH_MAX])
{
	unsigned count = source_table_find(span_of_bytes(module->source), offset, frames);
	uint32_t index;

	if (!count || !module->table || !symbol_table_find(module->table, offset, &index))
		return 0;
	if (!places->selection->inlines && !(places->detail & PLACE_FUNCTION))
		frames[0] = frames[count - 1];
	frames[0].function = symbol_table_at(module->table, index).name;
	return places->selection->inlines ? count : 1;
}

static struct error *make_chain(Places *places, struct named_module *module, uint64_t offset,
				const struct chain **made)
{
	struct source_frame frames[INLINE_DEPTH_MAX];
	unsigned count = find_source(places, module, offset, frames);
	size_t size = sizeof(struct chain) + count * sizeof(uint32_t);
	struct chain *chain = g_malloc0(size);

	chain->offset = offset;
	g_hash_table_insert(module->chains, &chain->offset, chain);
	*made = chain;
	for (unsigned i = 0; i < count; i++) {
		g_autofree char *name = source_frame_name(&frames[i]);
		g_autofree char *file = g_utf8_make_valid(frames[i].file, -1);
		uint32_t naming = 0;

		TRY(add_place(places, module,
			      (struct place){ .name = name,
					      .file = file,
					      .line = frames[i].line,
					      .start_line = frames[i].start_line,
					      .inlined = i > 0 },
			      &naming));
		chain->places[chain->count++] = place_of(naming);
	}
	return budget_charge(places->budget, CHAIN_MEMORY + (int64_t)size);
}

/* *chain is empty where DWARF has nothing to say. */
static struct error *find_chain(Places *places, struct named_module *module,
				const struct frame *frame, const struct chain **chain)
{
	static const struct chain empty;
	uint64_t offset = instruction_of(frame);

	*chain = &empty;
	if (!module->loaded)
		TRY(load_symbols(places, module));
	if (!module->source)
		return NULL;

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&module->loading);
	*chain = g_hash_table_lookup(module->chains, &offset);
	return *chain ? NULL : make_chain(places, module, offset, chain);
}

/* *chain is NULL where the frame has only its naming. */
static struct error *chain_of(FrameNames *names, uint32_t number, const struct chain **chain)
{
	*chain = NULL;
	if (!names->chain_of_frame)
		return NULL;

	const struct chain *found = names->chain_of_frame[number];
	if (!found) {
		const struct frame *frame = dictionary_frame(names->dictionary, number);

		TRY(find_chain(names->places, names->modules[frame->module], frame, &found));
		names->chain_of_frame[number] = found;
	}
	*chain = found->count ? found : NULL;
	return NULL;
}

struct error *frame_names_chain(FrameNames *names, uint32_t frame, struct place_chain *out)
{
	const struct chain *chain = NULL;
	uint32_t naming = 0;

	TRY(chain_of(names, frame, &chain));
	if (chain) {
		out->count = chain->count;
		memcpy(out->places, chain->places, chain->count * sizeof(uint32_t));
		return NULL;
	}
	TRY(naming_of(names, frame, &naming));
	out->count = 1;
	out->places[0] = place_of(naming);
	return NULL;
}

/*
 * A focus needs one table at a time, so a fleet's DWARF need not fit in the query's memory. While
 * there is room the query keeps a table, which the cache might drop before the next dictionary.
 */
static struct error *borrow_source(Places *places, struct named_module *module, GBytes **source)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&module->loading);

	if (module->source || module->lacks_source) {
		*source = module->source ? g_bytes_ref(module->source) : NULL;
		return NULL;
	}
	TRY(read_source(places, module, source));

	int64_t size = *source ? (int64_t)g_bytes_get_size(*source) : 0;
	if (!size || shows_source(places) ||
	    places->budget->used + size > places->budget->limit / 4)
		return NULL;
	module->source = g_bytes_ref(*source);
	return budget_charge(places->budget, size);
}

/* matches caches the answer for each name of the table, by its address. */
static bool has_inline_in_focus(const Places *places, GBytes *source, uint64_t offset,
				GHashTable *matches)
{
	struct source_frame frames[INLINE_DEPTH_MAX];
	unsigned count = source_table_find(span_of_bytes(source), offset, frames);
	void *match = NULL;

	for (unsigned i = 1; i < count && !match; i++) {
		if (g_hash_table_lookup_extended(matches, frames[i].function, NULL, &match))
			continue;

		g_autofree char *name = source_frame_name(&frames[i]);
		match = GINT_TO_POINTER(selection_focuses_on(places->selection, name));
		g_hash_table_insert(matches, (char *)frames[i].function, match);
	}
	return match;
}

/* The frames are of one module. As in find_source(), DWARF counts only within a symbol. */
static struct error *focus_module(FrameNames *names, const struct keyed *frames, size_t count,
				  bool *focused)
{
	struct named_module *module = names->modules[frames->key];
	g_autoptr(GHashTable) matches = g_hash_table_new(NULL, NULL);
	g_autoptr(GBytes) source = NULL;
	bool borrowed = false;

	for (const struct keyed *at = frames; at < frames + count; at++) {
		const struct frame *frame = dictionary_frame(names->dictionary, at->item);
		uint32_t naming = 0;
		uint32_t index = 0;

		if (frame->role == ROLE_MARKER)
			continue;
		TRY(naming_of(names, at->item, &naming));
		focused[at->item] = naming & NAMING_FOCUSED;
		if (focused[at->item] || frame->module == NO_MODULE ||
		    gap_of(module, frame, &index))
			continue;
		if (!borrowed)
			TRY(borrow_source(names->places, module, &source));
		borrowed = true;
		focused[at->item] = source && has_inline_in_focus(names->places, source,
								  instruction_of(frame), matches);
	}
	return NULL;
}

/* A frame is in focus by its symbol or by a function inlined there, whatever the answer shows. */
static struct error *focus_frames(FrameNames *names, bool *focused)
{
	uint32_t count = interner_count(&names->dictionary->frames);
	g_autofree struct keyed *by_module = g_new(struct keyed, count);

	for (uint32_t i = 0; i < count; i++)
		by_module[i] = (struct keyed){ dictionary_frame(names->dictionary, i)->module, i };
	sort_keyed(by_module, count);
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

struct error *frame_names_new(Places *places, const struct dictionary *dictionary, FrameNames **out)
{
	g_autoptr(FrameNames) names = g_new0(FrameNames, 1);
	size_t frames = interner_count(&dictionary->frames);
	size_t chain_bytes = shows_source(places) ? frames * sizeof(*names->chain_of_frame) : 0;

	names->places = places;
	names->dictionary = dictionary;
	TRY(budget_track(places->budget, &names->charged,
			 frames * sizeof(Naming) + chain_bytes +
				 interner_count(&dictionary->stacks)));
	names->of_frame = g_new0(Naming, frames);
	names->chain_of_frame = g_malloc0(chain_bytes);
	names->modules = g_new(struct named_module *, interner_count(&dictionary->modules));
	for (uint32_t i = 0; i < interner_count(&dictionary->modules); i++)
		TRY(find_module(places, dictionary, i, &names->modules[i]));
	if (places->selection->focus)
		TRY(find_focused(names));
	*out = g_steal_pointer(&names);
	return NULL;
}

void frame_names_free(FrameNames *names)
{
	if (!names)
		return;
	budget_release(names->places->budget, (int64_t)names->charged);
	g_free(names->modules);
	g_free(names->of_frame);
	g_free((void *)names->chain_of_frame);
	g_free(names->focused);
	g_free(names);
}

const bool *frame_names_focused(const FrameNames *names)
{
	return names->focused;
}
