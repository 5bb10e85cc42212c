#include "collector/segment/framer.h"

enum {
	RECENT_FRAMES = 1 << 13,
	CHAIN_MAX = UINT16_MAX / sizeof(uint64_t) + 2
};

/* Whose mappings hold an address. */
enum realm {
	REALM_OTHER,
	REALM_USER,
	REALM_KERNEL
};

/* The process that has a pid now. Its numbers change when what they stand for does. */
struct space {
	uint64_t serial, version, kernel_version;
	uint32_t life;   /* the process, between execs */
	uint32_t layout; /* its mappings and the kernel's */
};

struct placement {
	uint64_t bias;
	uint32_t life, module;
};

struct entry {
	uint64_t address;
	uint8_t role, realm;
	uint32_t frame;
};

/* An entry whose frame is being fetched from memory, while the next ones are looked at. */
struct pending {
	struct entry *entry;
	struct frame frame;
};

struct recent_frame {
	uint64_t address;
	uint64_t context; /* layout, realm and role */
	uint32_t frame;
};

struct framer {
	struct dictionary *dictionary;
	Machine *machine;
	struct block *block;
	uint32_t last_number;

	struct interner pids;
	GArray *spaces; /* for each of pids */

	struct interner placements;
	GArray *placed_modules; /* for each placement, the instance of its module */
	struct interner uses;   /* placements without their bias */
	GArray *instances;      /* for each use, how many placements it has */

	/* Most addresses repeat, and this spares them the search through mappings and frames. */
	struct recent_frame recent[RECENT_FRAMES];

	/* The sample before, from its root: the next one mostly starts with the same callers. */
	uint32_t path_frames[CHAIN_MAX], path_stacks[CHAIN_MAX];
	size_t path_depth;

	struct entry entries[CHAIN_MAX];
	struct pending pending[CHAIN_MAX];
};

Framer *framer_new(struct dictionary *dictionary)
{
	Framer *framer = g_new0(Framer, 1);

	framer->dictionary = dictionary;
	framer->pids = interner_new(sizeof(uint32_t));
	framer->spaces = g_array_new(false, true, sizeof(struct space));
	framer->placements = interner_new(sizeof(struct placement));
	framer->placed_modules = g_array_new(false, true, sizeof(uint32_t));
	framer->uses = interner_new(sizeof(struct placement));
	framer->instances = g_array_new(false, true, sizeof(uint32_t));
	return framer;
}

void framer_free(Framer *framer)
{
	interner_clear(&framer->pids);
	interner_clear(&framer->placements);
	interner_clear(&framer->uses);
	g_array_unref(framer->spaces);
	g_array_unref(framer->placed_modules);
	g_array_unref(framer->instances);
	g_free(framer);
}

void framer_start(Framer *framer, Machine *machine, struct block *block)
{
	framer->machine = machine;
	framer->block = block;
	interner_reset(&framer->pids);
	interner_reset(&framer->placements);
	interner_reset(&framer->uses);
	g_array_set_size(framer->spaces, 0);
	g_array_set_size(framer->placed_modules, 0);
	g_array_set_size(framer->instances, 0);
}

static const struct space *space_of(Framer *framer, const struct process *process, uint32_t pid)
{
	uint32_t index = interner_add(&framer->pids, &pid);
	uint64_t kernel_version = machine_kernel(framer->machine)->version;

	if (index == framer->spaces->len)
		g_array_set_size(framer->spaces, index + 1);

	struct space *space = &g_array_index(framer->spaces, struct space, index);
	if (space->serial != process->serial)
		*space = (struct space){ .serial = process->serial, .life = ++framer->last_number };
	if (space->version != process->version || space->kernel_version != kernel_version) {
		space->version = process->version;
		space->kernel_version = kernel_version;
		space->layout = ++framer->last_number;
	}
	return space;
}

/* The mapping's mark keeps the first instance of its module, and whether its bias is not a file's.
 */
enum {
	MARK_SET = 1,
	MARK_ODD_BIAS = 2,
	MARK_BITS = 2
};

static void mark_mapping(Framer *framer, struct mapping *mapping, bool in_kernel)
{
	struct module module = {
		.path = dictionary_add_string(framer->dictionary, mapping_shown_path(mapping)),
		.id = mapping->module,
		.in_kernel = in_kernel,
	};

	mapping->mark = (uint64_t)interner_add(&framer->dictionary->modules, &module) << MARK_BITS |
			MARK_SET;
	if (mapping_bias(mapping) != mapping->start - mapping->pgoff)
		mapping->mark |= MARK_ODD_BIAS;
}

static uint32_t place_module(Framer *framer, const struct placement *placement, uint32_t pid)
{
	uint32_t index = interner_add(&framer->placements, placement);

	if (index < framer->placed_modules->len)
		return g_array_index(framer->placed_modules, uint32_t, index);

	struct placement unplaced = { .life = placement->life, .module = placement->module };
	uint32_t use = interner_add(&framer->uses, &unplaced);
	if (use == framer->instances->len)
		g_array_set_size(framer->instances, use + 1);

	struct module module = *dictionary_module(framer->dictionary, placement->module);
	module.instance = g_array_index(framer->instances, uint32_t, use)++;

	struct binding binding = { placement->bias, framer->block->samples->len, pid,
				   interner_add(&framer->dictionary->modules, &module) };
	g_array_append_val(framer->block->bindings, binding);
	g_array_append_val(framer->placed_modules, binding.module);
	return binding.module;
}

static struct frame locate(Framer *framer, const struct space *space, const struct process *process,
			   uint32_t pid, const struct entry *entry)
{
	struct frame frame = { .offset = entry->role == ROLE_MARKER ? entry->address : 0,
			       .role = entry->role };
	bool in_kernel = entry->realm == REALM_KERNEL;
	struct mapping *mapping =
		entry->realm == REALM_OTHER
			? NULL
			: process_find_mapping(in_kernel ? machine_kernel(framer->machine)
							 : process,
					       entry->address);

	if (mapping && *mapping->path) {
		if (!mapping->mark)
			mark_mapping(framer, mapping, in_kernel);

		struct placement placement = {
			.bias = mapping->mark & MARK_ODD_BIAS ? mapping_bias(mapping)
							      : mapping->start - mapping->pgoff,
			.life = space->life,
			.module = mapping->mark >> MARK_BITS,
		};
		frame.module = place_module(framer, &placement, pid);
		frame.offset = entry->address - placement.bias;
	}
	return frame;
}

static enum realm realm_of_marker(uint64_t marker)
{
	if (marker == (uint64_t)PERF_CONTEXT_USER)
		return REALM_USER;
	return marker == (uint64_t)PERF_CONTEXT_KERNEL ? REALM_KERNEL : REALM_OTHER;
}

static enum realm realm_of_sample(const struct sample *sample)
{
	unsigned mode = sample->misc & PERF_RECORD_MISC_CPUMODE_MASK;

	if (mode == PERF_RECORD_MISC_USER)
		return REALM_USER;
	return mode == PERF_RECORD_MISC_KERNEL ? REALM_KERNEL : REALM_OTHER;
}

/* Lists the callchain's entries, leaf first, and returns how many there are. */
static size_t list_chain(const struct sample *sample, struct entry *entries)
{
	size_t depth = sample_depth(sample);
	enum realm realm = realm_of_sample(sample);
	enum frame_role role = ROLE_ENTRY;
	size_t count = 0;

	for (size_t i = 0; i < depth; i++) {
		uint64_t address = sample_entry(sample, i);
		if (G_LIKELY(!callchain_is_marker(address))) {
			entries[count++] = (struct entry){ address, role, realm };
			role = ROLE_CALLER;
			continue;
		}

		realm = realm_of_marker(address);
		if (realm != REALM_OTHER && i + 1 < depth &&
		    !callchain_is_marker(sample_entry(sample, i + 1))) {
			role = realm == REALM_USER ? ROLE_USER_ENTRY : ROLE_KERNEL_ENTRY;
		} else {
			entries[count++] = (struct entry){ address, ROLE_MARKER, REALM_OTHER };
			role = ROLE_ENTRY;
		}
	}
	return count;
}

/* Puts the ip before the chain, unless that starts with it. Returns the leaf. */
static struct entry *add_ip(const struct sample *sample, struct entry *chain, size_t count)
{
	enum realm realm = realm_of_sample(sample);
	bool same_realm = count && chain->role != ROLE_MARKER && chain->realm == realm;

	if (count && chain->role != ROLE_MARKER && chain->address == sample->ip)
		return chain;
	chain[-1] = (struct entry){ sample->ip, same_realm ? ROLE_PRECISE_IP : ROLE_IP, realm };
	return &chain[-1];
}

static uint64_t context_of(const struct space *space, const struct entry *entry)
{
	return (uint64_t)space->layout << 16 | entry->realm << 8 | entry->role;
}

static struct recent_frame *recent_frame(Framer *framer, uint64_t address, uint64_t context)
{
	return &framer->recent[((address + context) * 0x9e3779b97f4a7c15 >> 40) % RECENT_FRAMES];
}

static void find_frames(Framer *framer, const struct process *process, uint32_t pid,
			struct entry *entries, size_t count)
{
	const struct space *space = space_of(framer, process, pid);
	struct interner *frames = &framer->dictionary->frames;
	struct pending *past = framer->pending;

	for (struct entry *entry = entries; entry < entries + count; entry++) {
		uint64_t context = context_of(space, entry);
		const struct recent_frame *recent = recent_frame(framer, entry->address, context);

		if (recent->address == entry->address && recent->context == context) {
			entry->frame = recent->frame;
			continue;
		}
		*past = (struct pending){ entry, locate(framer, space, process, pid, entry) };
		if (frame_is_stray(&past->frame)) {
			entry->frame = interner_add(frames, &past->frame);
			put_u64(framer->block->strays, entry->address);
			continue;
		}
		interner_prefetch(frames, &past->frame, sizeof(past->frame));
		past++;
	}
	for (const struct pending *pending = framer->pending; pending < past; pending++) {
		struct entry *entry = pending->entry;
		uint64_t context = context_of(space, entry);

		entry->frame = interner_add(frames, &pending->frame);
		*recent_frame(framer, entry->address, context) =
			(struct recent_frame){ entry->address, context, entry->frame };
	}
}

uint32_t framer_stack(Framer *framer, struct process *process, const struct sample *sample)
{
	struct entry *chain = &framer->entries[1];
	size_t chain_size = list_chain(sample, chain);
	struct entry *leaf = add_ip(sample, chain, chain_size);
	size_t count = (size_t)(chain + chain_size - leaf);
	uint32_t stack = EMPTY_STACK;

	find_frames(framer, process, sample->pid, leaf, count);
	for (size_t depth = 0; depth < count; depth++) {
		uint32_t frame = leaf[count - 1 - depth].frame;

		if (depth >= framer->path_depth || framer->path_frames[depth] != frame) {
			framer->path_frames[depth] = frame;
			framer->path_stacks[depth] = dictionary_add_stack(
				framer->dictionary, (struct stack){ stack, frame });
			framer->path_depth = depth + 1;
		}
		stack = framer->path_stacks[depth];
	}
	return stack;
}
