#include "collector/query/places.h"

#include <inttypes.h>

#include "collector/query/dso_name.h"

enum {
	PLACE_MEMORY = 64,
	MODULE_MEMORY = 256
};

/* A frame's place + 1 and whether it matches the focus, in one word; 0 until it is known. */
typedef atomic_uint_least32_t Naming;
enum {
	NAMING_FOCUSED = 1,
	NAMING_SHIFT = 1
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
	bool *focused;
	size_t charged;
};

static void named_module_free(void *data)
{
	struct named_module *module = data;

	g_clear_pointer(&module->table, symbol_table_unref);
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

int place_compare(const struct place *a, const struct place *b)
{
	if (a->name != b->name)
		return strcmp(a->name, b->name);
	if (a->has_offset != b->has_offset)
		return a->has_offset ? 1 : -1;
	if (a->offset != b->offset)
		return a->offset < b->offset ? -1 : 1;
	return strcmp(a->dso, b->dso);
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
	if (err) {
		g_autoptr(GMutexLocker) shared = g_mutex_locker_new(&places->mutex);
		g_ptr_array_add(places->problems,
				g_strdup_printf("%s has no names: %s", module->dso, err->message));
	}

	size_t count = module->table ? symbol_table_count(module->table) : 0;
	module->of_symbol = g_new0(Naming, count);
	module->loaded = true;
	return budget_charge(places->budget, (int64_t)(count * sizeof(Naming)));
}

static bool in_focus(const Places *places, const struct place *place)
{
	if (!places->selection->focus)
		return false;

	g_autoptr(GString) scratch = g_string_new(NULL);
	return selection_focuses_on(places->selection, place_symbol(place, scratch));
}

/* place has its name, which is the module's own text if it has an offset. */
static struct error *add_place(Places *places, const struct named_module *module,
			       struct place place, uint32_t *naming)
{
	bool focused = in_focus(places, &place);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&places->mutex);
	uint32_t known = interner_count(&places->all);

	if (!(places->detail & PLACE_SYMBOL))
		place = (struct place){ .name = "" };
	else if (!place.has_offset)
		place.name = g_string_chunk_insert_const(places->texts, place.name);
	place.dso = places->detail & PLACE_DSO ? module->dso : "";
	place.in_kernel = places->detail & PLACE_DSO && module->in_kernel;

	uint32_t number = interner_add(&places->all, &place);
	*naming = (number + 1) << NAMING_SHIFT | (focused ? NAMING_FOCUSED : 0);
	if (number < known)
		return NULL;
	return budget_charge(places->budget,
			     PLACE_MEMORY + (place.has_offset ? 0 : (int64_t)strlen(place.name)));
}

static struct error *name_frame(Places *places, struct named_module *module,
				const struct frame *frame, uint32_t *naming)
{
	uint32_t index;

	/* Broken stacks are full of addresses that mean nothing: they all share one name. */
	if (frame->module == NO_MODULE ||
	    (!(places->detail & PLACE_SYMBOL) && !places->selection->focus))
		return add_place(places, module, (struct place){ .name = UNKNOWN_NAME }, naming);
	if (!module->loaded)
		TRY(load_symbols(places, module));

	/* A return address may lie past the end of the function that made the call. */
	if (!module->table ||
	    !symbol_table_find(module->table, frame->offset - (frame->role == ROLE_CALLER), &index))
		return add_place(places, module,
				 (struct place){ .name = module->dso,
						 .offset = frame->offset,
						 .has_offset = true },
				 naming);

	*naming = atomic_load_explicit(&module->of_symbol[index], memory_order_relaxed);
	if (*naming)
		return NULL;

	g_autofree char *name = symbol_display_name(symbol_table_at(module->table, index).name);
	g_autofree char *valid = g_utf8_make_valid(name, -1);
	TRY(add_place(places, module, (struct place){ .name = valid }, naming));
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

struct error *frame_names_place(FrameNames *names, uint32_t frame, uint32_t *place)
{
	uint32_t naming = 0;

	TRY(naming_of(names, frame, &naming));
	*place = (naming >> NAMING_SHIFT) - 1;
	return NULL;
}

static struct error *find_focused(FrameNames *names)
{
	const struct dictionary *dictionary = names->dictionary;

	names->focused = g_new0(bool, interner_count(&dictionary->stacks));
	for (uint32_t i = 1; i < interner_count(&dictionary->stacks); i++) {
		uint32_t frame = dictionary_stack(dictionary, i)->frame;
		uint32_t naming = NAMING_FOCUSED;

		if (dictionary_frame(dictionary, frame)->role == ROLE_MARKER)
			continue;
		if (!names->focused[stack_caller(dictionary, i)])
			TRY(naming_of(names, frame, &naming));
		names->focused[i] = naming & NAMING_FOCUSED;
	}
	return NULL;
}

struct error *frame_names_new(Places *places, const struct dictionary *dictionary, FrameNames **out)
{
	g_autoptr(FrameNames) names = g_new0(FrameNames, 1);
	size_t frames = interner_count(&dictionary->frames);

	names->places = places;
	names->dictionary = dictionary;
	TRY(budget_track(places->budget, &names->charged,
			 frames * sizeof(Naming) + interner_count(&dictionary->stacks)));
	names->of_frame = g_new0(Naming, frames);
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
	g_free(names->focused);
	g_free(names);
}

const bool *frame_names_focused(const FrameNames *names)
{
	return names->focused;
}
