#include "agent/runtimes/source_names.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "agent/host/host_clock.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/symbols/jit_part.h"
#include "shared/symbols/source_module.h"
#include "shared/symbols/symbol_file.h"
#include "shared/token_bucket.h"
#include "shared/units.h"

/* The collector keeps symbols for a day without a sample, and parts are not offered again. */
#define EPOCH_MAX_AGE_NS ((int64_t)NS_PER_SECOND * 4 * 3600)
#define RARE_NAMES_WAIT_NS ((int64_t)NS_PER_SECOND * 60)

/* An address holds the epoch's low bits, then the language, then the offset. */
enum {
	LANGUAGE_BITS = 3,
	EPOCH_SHIFT = SOURCE_MODULE_SHIFT + LANGUAGE_BITS,
	EPOCH_MASK = (1 << 19) - 1,
};
G_STATIC_ASSERT(LANGUAGE_COUNT <= 1 << LANGUAGE_BITS);

enum {
	FUNCTIONS_MAX = 1 << 17, /* in one epoch */
	PARTS_MAX = 256,         /* of one module */
	EAGER_PARTS = 8,
	RARE_SHARE = 100, /* of fewer than one sample in so many */
	PART_BYTES = 1 << 20,
	SYMBOL_BYTES = 24,
	UPLOAD_AT_ONCE = 32 << 20,
	UPLOAD_PER_SECOND = 32 << 10,
	WAITING_BYTES_MAX = 16 << 20, /* of parts that are neither sent nor in the spool */
	/* A module's id is the seed, and then the epoch and the language. */
	SEED_SIZE = MODULE_HASH_SIZE - sizeof(uint32_t),
};

/* Only the hash of its texts is kept, so that long names take no memory once they are sent. */
struct function {
	XXH128_hash_t hash;
	uint32_t number;
};

/* One language's module in the present epoch. */
struct source_module {
	uint32_t functions;
	GArray *unsent; /* struct symbol: the last of the functions */
	size_t unsent_bytes;
	uint64_t samples, unnamed_samples; /* since the last chunk */
	unsigned parts;
	int64_t last_part_time;
};

struct source_names {
	Delivery *delivery;
	struct module_id seed;
	uint64_t epoch;
	int64_t epoch_start;
	GHashTable *functions, *earlier_functions; /* sets of struct function, of two epochs */
	struct token_bucket upload;
	atomic_size_t *waiting_bytes; /* a counted reference, since parts may outlive this */
	bool warned;
	struct source_module modules[LANGUAGE_COUNT];
};

struct part {
	GBytes *file;
	atomic_size_t *waiting_bytes;
};

static guint function_hash(const void *function)
{
	return ((const struct function *)function)->hash.low64;
}

static gboolean functions_equal(const void *a, const void *b)
{
	return XXH128_isEqual(((const struct function *)a)->hash,
			      ((const struct function *)b)->hash);
}

static void symbol_clear(void *symbol)
{
	g_free((char *)((struct symbol *)symbol)->name);
}

SourceNames *source_names_new(Delivery *delivery)
{
	g_autofree char *random = g_uuid_string_random();
	XXH128_hash_t seed = XXH3_128bits(random, strlen(random));
	SourceNames *names = g_new(SourceNames, 1);
	*names = (SourceNames){
		.delivery = delivery,
		.seed = module_id_make(MODULE_JIT, &seed, MODULE_HASH_SIZE),
		.epoch_start = host_clock_boot(),
		.functions = g_hash_table_new_full(function_hash, functions_equal, g_free, NULL),
		.earlier_functions =
			g_hash_table_new_full(function_hash, functions_equal, g_free, NULL),
		.upload = token_bucket_full(UPLOAD_AT_ONCE, UPLOAD_PER_SECOND),
		.waiting_bytes = g_atomic_rc_box_alloc0(sizeof(atomic_size_t)),
	};
	for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
		names->modules[language].unsent = g_array_new(false, false, sizeof(struct symbol));
		g_array_set_clear_func(names->modules[language].unsent, symbol_clear);
	}
	return names;
}

void source_names_free(SourceNames *names)
{
	if (!names)
		return;
	for (enum language language = 0; language < LANGUAGE_COUNT; language++)
		g_array_unref(names->modules[language].unsent);
	g_hash_table_unref(names->functions);
	g_hash_table_unref(names->earlier_functions);
	g_atomic_rc_box_release(names->waiting_bytes);
	g_free(names);
}

static struct module_id module_id_of(const SourceNames *names, uint64_t epoch,
				     enum language language)
{
	struct module_id id = names->seed;
	store_u32(id.bytes + SEED_SIZE, epoch << LANGUAGE_BITS | language);
	return id;
}

static struct error *write_part(void *part, int fd)
{
	return fd_write_all(fd, span_of_bytes(((struct part *)part)->file),
			    "the names of functions");
}

static void release_part(void *context)
{
	struct part *part = context;
	*part->waiting_bytes -= g_bytes_get_size(part->file);
	g_atomic_rc_box_release(part->waiting_bytes);
	g_bytes_unref(part->file);
	g_free(part);
}

static void send_part(SourceNames *names, enum language language)
{
	struct source_module *module = &names->modules[language];
	if (!module->unsent->len)
		return;

	struct module_id id = module_id_of(names, names->epoch, language);
	struct symbol_file symbols = { jit_part_id(&id, ++module->parts),
				       (const struct symbol *)module->unsent->data,
				       module->unsent->len };
	GByteArray *file = g_byte_array_new();
	symbol_file_encode(&symbols, file);
	*names->waiting_bytes += file->len;
	struct part part = { g_byte_array_free_to_bytes(file),
			     g_atomic_rc_box_acquire(names->waiting_bytes) };
	delivery_offer_symbols(names->delivery,
			       &(struct symbol_offer){ symbols.module, write_part, release_part,
						       g_memdup2(&part, sizeof(part)) });
	g_array_set_size(module->unsent, 0);
	module->unsent_bytes = 0;
	module->last_part_time = host_clock_boot();
}

static void start_epoch(SourceNames *names)
{
	for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
		send_part(names, language);
		names->modules[language] =
			(struct source_module){ .unsent = names->modules[language].unsent };
	}
	GHashTable *oldest = names->earlier_functions;
	g_hash_table_remove_all(oldest);
	names->earlier_functions = names->functions;
	names->functions = oldest;
	names->epoch++;
	names->epoch_start = host_clock_boot();
}

static XXH128_hash_t hash_function(enum language language, const struct source_frame *place)
{
	const char *file = place->file ?: "";
	uint64_t seed = XXH3_64bits_withSeed(file, strlen(file),
					     (uint64_t)language << 32 | place->first_line);
	return XXH3_128bits_withSeed(place->function, strlen(place->function), seed);
}

static uint32_t add_function(SourceNames *names, enum language language,
			     const struct source_frame *place)
{
	struct source_module *module = &names->modules[language];
	uint32_t number = ++module->functions;
	struct symbol symbol = {
		(uint64_t)number << SOURCE_FUNCTION_SHIFT,
		(uint64_t)(number + 1) << SOURCE_FUNCTION_SHIFT,
		source_symbol_make(place->function, place->file ?: "", place->first_line),
	};
	g_array_append_val(module->unsent, symbol);
	size_t size = SYMBOL_BYTES + strlen(symbol.name);
	module->unsent_bytes += size;
	names->upload.left -= (int64_t)size;
	if (module->unsent_bytes >= PART_BYTES)
		send_part(names, language);
	return number;
}

/* A function that lasts may run up a debt, so that endless new ones cannot crowd it out. */
static bool may_add(SourceNames *names, const struct function *function)
{
	bool lasts = g_hash_table_contains(names->earlier_functions, function);
	token_bucket_refill(&names->upload, host_clock_boot());
	if (names->upload.left > (lasts ? -UPLOAD_AT_ONCE : 0) &&
	    *names->waiting_bytes < WAITING_BYTES_MAX)
		return true;
	if (!names->warned)
		log_warning(
			"programs make new functions faster than their names can be sent (%d KiB a "
			"second at most), so some get none",
			UPLOAD_PER_SECOND >> 10);
	names->warned = true;
	return false;
}

static uint32_t function_number(SourceNames *names, enum language language,
				const struct source_frame *place)
{
	struct function function = { hash_function(language, place) };
	const struct function *known = g_hash_table_lookup(names->functions, &function);
	if (known)
		return known->number;
	if (!may_add(names, &function))
		return SOURCE_UNNAMED_FUNCTION;
	if (g_hash_table_size(names->functions) >= FUNCTIONS_MAX ||
	    names->modules[language].parts >= PARTS_MAX)
		start_epoch(names);
	function.number = add_function(names, language, place);
	g_hash_table_add(names->functions, g_memdup2(&function, sizeof(function)));
	return function.number;
}

uint64_t source_names_address(SourceNames *names, enum language language,
			      const struct source_frame *place)
{
	uint64_t offset =
		place->function && *place->function
			? source_offset(function_number(names, language, place), place->line)
			: source_offset(SOURCE_UNNAMED_FUNCTION, 0);
	return SOURCE_ADDRESS_START + ((names->epoch & EPOCH_MASK) << EPOCH_SHIFT) +
	       ((uint64_t)language << SOURCE_MODULE_SHIFT) + offset;
}

static uint64_t function_of(uint64_t address)
{
	return source_offset_function(address & ((UINT64_C(1) << SOURCE_MODULE_SHIFT) - 1));
}

bool source_address_is_unnamed(uint64_t address)
{
	return function_of(address) == SOURCE_UNNAMED_FUNCTION;
}

uint64_t source_names_epoch(const SourceNames *names)
{
	return names->epoch;
}

static enum language language_of(uint64_t address)
{
	return address >> SOURCE_MODULE_SHIFT & ((1 << LANGUAGE_BITS) - 1);
}

/* How many epochs ago the address was given. */
static uint64_t age_of(const SourceNames *names, uint64_t address)
{
	return (names->epoch - ((address - SOURCE_ADDRESS_START) >> EPOCH_SHIFT)) & EPOCH_MASK;
}

bool source_names_find_module(const SourceNames *names, uint64_t address, struct mmap_record *mmap)
{
	enum language language = language_of(address);
	uint64_t age = age_of(names, address);
	if (language >= LANGUAGE_COUNT || !source_module_path(language) || age > names->epoch ||
	    (address - SOURCE_ADDRESS_START) >> EPOCH_SHIFT > EPOCH_MASK)
		return false;
	mmap->size = UINT64_C(1) << SOURCE_MODULE_SHIFT;
	mmap->start = address & -mmap->size;
	mmap->module = module_id_of(names, names->epoch - age, language);
	mmap->path = source_module_path(language);
	return true;
}

void source_names_count_sample(SourceNames *names, uint64_t address)
{
	if (language_of(address) >= LANGUAGE_COUNT || age_of(names, address))
		return;
	struct source_module *module = &names->modules[language_of(address)];
	module->samples++;
	module->unnamed_samples += function_of(address) > module->functions - module->unsent->len;
}

/* A large program has a long tail of rare functions, and each part is a stored object. */
static bool part_is_due(const struct source_module *module, int64_t now)
{
	return module->parts < EAGER_PARTS ||
	       module->unnamed_samples * RARE_SHARE >= module->samples ||
	       now - module->last_part_time >= RARE_NAMES_WAIT_NS;
}

void source_names_send(SourceNames *names, bool last)
{
	int64_t now = host_clock_boot();
	for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
		struct source_module *module = &names->modules[language];
		if (last || part_is_due(module, now))
			send_part(names, language);
		module->samples = module->unnamed_samples = 0;
	}
	if (now - names->epoch_start >= EPOCH_MAX_AGE_NS)
		start_epoch(names);
}
