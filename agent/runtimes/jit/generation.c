#include "agent/runtimes/jit/generation.h"

#include "shared/symbols/jit_part.h"
#include "shared/symbols/symbol_file.h"
#include "shared/units.h"

/* Just above the addresses of x86-64, far below those that arm64 uses, and below offset_alias(). */
#define SPARE_START (UINT64_C(1) << 47)
#define SPARE_SIZE (UINT64_C(1) << 44)

/* The collector keeps symbols for a day without a sample, and parts are not offered again. */
#define GENERATION_MAX_AGE_NS (NS_PER_SECOND * 4 * 3600)
#define RARE_NAMES_WAIT_NS (NS_PER_SECOND * 300)

enum {
	BINDINGS_MAX = 1 << 16,
	SPLITS_MAX = 256,
	PARTS_MAX = 64,
	EAGER_PARTS = 8,
	RARE_SHARE = 100, /* of fewer than one sample in so many */
	PART_BYTES = 1 << 20,
	SYMBOL_BYTES = 24,
	GRANULE = 64,
	GRANULES = 1 << 18,
	GRANULES_TESTED_MAX = 1024,
};

/* Binds a range of offsets to a function that frames refer to. */
struct binding {
	struct code code;
	uint64_t shift;
	uint64_t first, last; /* the times of those frames */
	char *unsent_name;
	bool withdrawn;
};

/* The frames in no known function. Their addresses are kept roughly, in a bitmap of fixed size. */
struct unknown_frames {
	uint8_t *granules; /* a bit for each, modulo GRANULES; NULL until there is a frame */
	struct code_range span;
	uint64_t first, last;
};

struct generation {
	struct module_id module;
	struct generation_hooks hooks;
	GTree *unshifted;   /* the bindings whose offset is their address */
	GPtrArray *shifted; /* the others */
	GHashTable *valid;  /* all that are not withdrawn, as a set by code */
	uint64_t next_spare;
	struct unknown_frames unknown;
	uint64_t last_sample;
	unsigned splits;

	GHashTable *unsent; /* the bindings with an unsent_name, as a set */
	size_t unsent_bytes;
	uint64_t samples, unsent_frames; /* since the last part */
	bool corrected;                  /* earlier samples have gained or lost names */
	unsigned parts;
	uint64_t first_part_time, last_part_time;
};

static void binding_free(void *data)
{
	struct binding *binding = data;
	g_free(binding->unsent_name);
	g_free(binding);
}

static guint code_hash(const void *key)
{
	const struct code *code = key;
	return g_int64_hash(&code->range.start) ^ code->name_hash;
}

static gboolean codes_equal(const void *a, const void *b)
{
	return code_equal(a, b);
}

Generation *generation_new(const struct module_id *module, const struct generation_hooks *hooks)
{
	Generation *generation = g_new(Generation, 1);
	*generation = (Generation){
		.module = *module,
		.hooks = *hooks,
		.unshifted = code_tree_new(binding_free),
		.shifted = g_ptr_array_new_with_free_func(binding_free),
		.valid = g_hash_table_new(code_hash, codes_equal),
		.next_spare = SPARE_START,
		.unsent = g_hash_table_new(NULL, NULL),
	};
	return generation;
}

void generation_free(Generation *generation)
{
	if (!generation)
		return;
	generation_send(generation, true);
	g_hash_table_unref(generation->unsent);
	g_hash_table_unref(generation->valid);
	g_tree_unref(generation->unshifted);
	g_ptr_array_unref(generation->shifted);
	g_free(generation->unknown.granules);
	g_free(generation);
}

const struct module_id *generation_module(const Generation *generation)
{
	return &generation->module;
}

size_t generation_size(const Generation *generation)
{
	return g_tree_nnodes(generation->unshifted) + generation->shifted->len;
}

void generation_count_sample(Generation *generation, uint64_t time)
{
	generation->samples++;
	generation->last_sample = MAX(generation->last_sample, time);
}

void generation_count_split(Generation *generation)
{
	generation->splits++;
}

bool generation_is_full(const Generation *generation, uint64_t time)
{
	return generation->splits >= SPLITS_MAX || generation->parts >= PARTS_MAX ||
	       generation_size(generation) >= BINDINGS_MAX ||
	       (generation->parts && time > generation->first_part_time + GENERATION_MAX_AGE_NS);
}

static int compare_starts(const void *a, const void *b)
{
	const struct symbol *left = a, *right = b;
	return (left->start > right->start) - (left->start < right->start);
}

static void send_part(Generation *generation)
{
	g_autoptr(GArray) symbols = g_array_new(false, false, sizeof(struct symbol));
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, generation->unsent);
	for (struct binding *binding; g_hash_table_iter_next(&iterator, (void **)&binding, NULL);) {
		struct symbol symbol = { binding->code.range.start + binding->shift,
					 binding->code.range.end + binding->shift,
					 binding->unsent_name };
		g_array_append_val(symbols, symbol);
		g_ptr_array_add(names, g_steal_pointer(&binding->unsent_name));
	}
	g_hash_table_remove_all(generation->unsent);
	g_array_sort(symbols, compare_starts);

	struct symbol_file part = { jit_part_id(&generation->module, ++generation->parts),
				    (const struct symbol *)symbols->data, symbols->len };
	GByteArray *file = g_byte_array_new();
	symbol_file_encode(&part, file);
	generation->hooks.send(generation->hooks.context, &part.module,
			       g_byte_array_free_to_bytes(file));
}

void generation_send(Generation *generation, bool urgent)
{
	/* A large program has a long tail of rare functions, and each part is a stored object. */
	bool due = urgent || generation->corrected || generation->parts < EAGER_PARTS ||
		   generation->unsent_frames * RARE_SHARE >= generation->samples ||
		   generation->last_sample >= generation->last_part_time + RARE_NAMES_WAIT_NS;
	if (g_hash_table_size(generation->unsent)) {
		if (!due)
			return;
		if (!generation->parts)
			generation->first_part_time = generation->last_sample;
		generation->last_part_time = generation->last_sample;
		send_part(generation);
	}
	generation->samples = generation->unsent_frames = generation->unsent_bytes = 0;
	generation->corrected = false;
}

/* Takes name. */
static void queue_name(Generation *generation, struct binding *binding, char *name)
{
	if (generation->unsent_bytes >= PART_BYTES)
		generation_send(generation, true);
	binding->unsent_name = name;
	generation->unsent_bytes += SYMBOL_BYTES + strlen(name);
	g_hash_table_add(generation->unsent, binding);
}

static void add_unknown(struct unknown_frames *unknown, struct code_range range, uint64_t first,
			uint64_t last)
{
	if (!unknown->granules)
		*unknown = (struct unknown_frames){ g_malloc0(GRANULES / CHAR_BIT), range, first };
	unknown->span.start = MIN(unknown->span.start, range.start);
	unknown->span.end = MAX(unknown->span.end, range.end);
	unknown->first = MIN(unknown->first, first);
	unknown->last = MAX(unknown->last, last);
	for (uint64_t i = range.start / GRANULE; i <= (range.end - 1) / GRANULE; i++)
		unknown->granules[i % GRANULES / CHAR_BIT] |= 1U << i % CHAR_BIT;
}

static bool is_huge(struct code_range range)
{
	return (range.end - range.start) / GRANULE > GRANULES_TESTED_MAX;
}

static bool may_hold_unknown(const struct unknown_frames *unknown, struct code_range range)
{
	range = code_range_clip(range, unknown->span);
	if (code_range_is_empty(range))
		return false;
	if (is_huge(range))
		return true;
	for (uint64_t i = range.start / GRANULE; i <= (range.end - 1) / GRANULE; i++)
		if (unknown->granules[i % GRANULES / CHAR_BIT] & 1U << i % CHAR_BIT)
			return true;
	return false;
}

static bool is_spare(struct code_range range)
{
	return !code_range_is_empty(code_range_clip(
		range, (struct code_range){ SPARE_START, SPARE_START + SPARE_SIZE }));
}

static bool is_free(const Generation *generation, struct code_range range)
{
	return !is_spare(range) && !code_tree_first(generation->unshifted, range);
}

/* NULL if the function gets no name. */
static struct binding *add_binding(Generation *generation, const struct code *code, bool unshifted,
				   uint64_t first)
{
	char *name = generation->hooks.name(generation->hooks.context, code);
	if (!name)
		return NULL;
	struct binding *binding = g_new(struct binding, 1);
	*binding = (struct binding){ .code = *code, .first = first };
	if (unshifted) {
		g_tree_insert(generation->unshifted, binding, NULL);
	} else {
		binding->shift = generation->next_spare - code->range.start;
		generation->next_spare += code->range.end - code->range.start + 1;
		g_ptr_array_add(generation->shifted, binding);
	}
	g_hash_table_add(generation->valid, binding);
	queue_name(generation, binding, name);
	return binding;
}

struct code_mapping generation_map_frame(Generation *generation, const struct code_entry *entry,
					 uint64_t time)
{
	struct code_range range = entry->code.range;
	struct binding *binding = g_hash_table_lookup(generation->valid, &entry->code);
	if (!binding) {
		bool had_others = entry->since && may_hold_unknown(&generation->unknown, range);
		binding = add_binding(generation, &entry->code,
				      !had_others && is_free(generation, range), time);
	}
	if (!binding)
		return (struct code_mapping){ range, .unnamed = true };
	binding->first = MIN(binding->first, time);
	binding->last = MAX(binding->last, time);
	generation->unsent_frames += binding->unsent_name != NULL;
	return (struct code_mapping){ range, .shift = binding->shift };
}

struct code_mapping generation_map_unknown_frame(Generation *generation, uint64_t address,
						 struct code_range gap, uint64_t time)
{
	struct code_range extent, frame = { address, address + 1 };
	if (is_spare(frame))
		return (struct code_mapping){ frame, .unnamed = true };
	bool taken = code_tree_at(generation->unshifted, address, &extent);
	if (!taken)
		add_unknown(&generation->unknown, frame, time, time);
	return (struct code_mapping){ code_range_clip(gap, extent), .unnamed = taken };
}

/* The collector drops a name that another part contradicts. */
static void withdraw(Generation *generation, struct binding *binding)
{
	binding->withdrawn = true;
	g_hash_table_remove(generation->valid, binding);
	if (g_hash_table_remove(generation->unsent, binding)) {
		g_clear_pointer(&binding->unsent_name, g_free);
		return;
	}
	queue_name(generation, binding, g_strdup(JIT_WITHDRAWN_NAME));
	generation->corrected = true;
}

void generation_withdraw_since(Generation *generation, uint64_t time)
{
	g_autoptr(GList) bindings = g_hash_table_get_keys(generation->valid);
	for (const GList *at = bindings; at; at = at->next)
		if (((const struct binding *)at->data)->last >= time)
			withdraw(generation, at->data);
}

/* Withdraws a binding that was in use when code may have replaced its function. */
static void invalidate(Generation *generation, struct binding *binding, const struct code *code,
		       const struct time_window *when)
{
	if (binding->withdrawn || binding->last <= when->earliest ||
	    code_equal(&binding->code, code) ||
	    code_range_is_empty(code_range_clip(binding->code.range, code->range)))
		return;
	bool never_ran = binding->first >= when->latest && binding->unsent_name &&
			 !binding->shift && !is_huge(binding->code.range);
	withdraw(generation, binding);
	if (never_ran) {
		add_unknown(&generation->unknown, binding->code.range, binding->first,
			    binding->last);
		g_tree_remove(generation->unshifted, binding);
	}
}

static void invalidate_all(Generation *generation, const struct code *code,
			   const struct time_window *when)
{
	struct code_range rest = code->range;
	for (struct binding *binding; (binding = code_tree_first(generation->unshifted, rest));) {
		rest.start = binding->code.range.end;
		invalidate(generation, binding, code, when);
	}
	for (unsigned i = 0; i < generation->shifted->len; i++)
		invalidate(generation, generation->shifted->pdata[i], code, when);
}

/* Gives code the frames in its range that had no function, or else keeps them from all others. */
static void bind_unknown(Generation *generation, const struct code *code, uint64_t since)
{
	const struct unknown_frames *unknown = &generation->unknown;
	struct binding *binding =
		g_hash_table_contains(generation->valid, code)
			? NULL
			: add_binding(generation, code, true, MAX(unknown->first, since));
	if (binding) {
		binding->last = unknown->last;
		generation->corrected = true;
		return;
	}
	struct binding barrier = { .code = *code, .withdrawn = true };
	g_tree_insert(generation->unshifted, g_memdup2(&barrier, sizeof(barrier)), NULL);
}

void generation_add_code(Generation *generation, const struct code_entry *entry,
			 const struct time_window *when)
{
	const struct code *code = &entry->code;
	const struct unknown_frames *unknown = &generation->unknown;
	if (when->earliest < generation->last_sample)
		invalidate_all(generation, code, when);
	if (!code->name_size || entry->since > unknown->last ||
	    !may_hold_unknown(unknown, code->range) || is_spare(code->range))
		return;
	/* Piece by piece, around earlier bindings: a gap would fall to whatever comes here next. */
	for (uint64_t at = code->range.start; at < code->range.end;) {
		struct code piece = *code;
		bool taken = code_tree_at(generation->unshifted, at, &piece.range);
		piece.range = code_range_clip(piece.range, code->range);
		at = piece.range.end;
		if (!taken && may_hold_unknown(unknown, piece.range))
			bind_unknown(generation, &piece, entry->since);
	}
}
