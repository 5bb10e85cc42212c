#include "collector/segment/stack_encoder.h"

enum {
	RECENT_FRAMES = 1 << 13,
	RECENT_CHAINS = 1 << 11,
	RECENT_MAPPINGS = 1 << 8,
	REGION_SHIFT = 20,
	CHAIN_MAX = UINT16_MAX / sizeof(uint64_t) + 2
};

/* Whose mappings hold an address. */
enum cpumode {
	CPUMODE_OTHER,
	CPUMODE_USER,
	CPUMODE_KERNEL
};

/* The address space of the process that has a pid now. */
struct address_space {
	uint64_t serial, version, kernel_version;
	uint32_t process_number;  /* changes with each exec, and when the pid is reused */
	uint32_t mappings_number; /* changes with its mappings and the kernel's */
};

struct load_key {
	uint64_t bias;
	uint32_t process_number, module;
};

struct entry {
	uint64_t address;
	uint8_t role, cpumode;
	uint32_t frame;
};

/* An entry whose frame is being fetched from memory, while the next ones are looked at. */
struct pending {
	struct entry *entry;
	struct frame frame;
};

struct recent_frame {
	uint64_t address;
	uint64_t context; /* mappings_number, cpumode and role */
	uint32_t frame;
};

/* An earlier sample of the chunk. */
struct recent_chain {
	const uint8_t *entries;
	uint64_t ip;
	uint32_t mappings_number;
	uint32_t check; /* a part of its hash, so that most other chains are not even compared */
	uint32_t stack;
	uint32_t unmapped_start; /* in the block */
	uint16_t size, unmapped_size;
	uint8_t cpumode;
};

/* A mapping whose module the block has a load of. */
struct recent_mapping {
	uint64_t start, size, bias;
	uint32_t context; /* mappings_number, and whether it is the kernel's */
	uint32_t module;
};

struct stack_encoder {
	struct dictionary *dictionary;
	const struct process *kernel;
	struct block *block;
	uint32_t last_number;
	uint32_t sample_number;

	struct interner pids;
	GArray *spaces;                         /* for each of pids */
	const struct address_space *last_space; /* NULL at the start of a chunk */
	uint32_t last_pid;

	struct interner loads;
	GArray *load_modules; /* for each load, the instance of its module */
	struct interner uses; /* loads without their bias */
	GArray *instances;    /* for each use, how many loads it has */

	/* Most addresses repeat, and this spares them the search through mappings and frames. */
	struct recent_frame recent[RECENT_FRAMES];
	struct recent_chain chains[RECENT_CHAINS];
	struct recent_mapping mappings[RECENT_MAPPINGS];

	/* The sample before, from its root: the next one mostly starts with the same callers. */
	uint32_t path_frames[CHAIN_MAX], path_stacks[CHAIN_MAX];
	size_t path_depth;

	struct entry entries[CHAIN_MAX];
	struct pending pending[CHAIN_MAX];
};

/* Gives 24 bits, to each of which most of value's contribute. */
static uint32_t spread(uint64_t value)
{
	return value * 0x9e3779b97f4a7c15 >> 40;
}

StackEncoder *stack_encoder_new(struct dictionary *dictionary)
{
	StackEncoder *encoder = g_new0(StackEncoder, 1);

	encoder->dictionary = dictionary;
	encoder->pids = interner_new(sizeof(uint32_t));
	encoder->spaces = g_array_new(false, true, sizeof(struct address_space));
	encoder->loads = interner_new(sizeof(struct load_key));
	encoder->load_modules = g_array_new(false, true, sizeof(uint32_t));
	encoder->uses = interner_new(sizeof(struct load_key));
	encoder->instances = g_array_new(false, true, sizeof(uint32_t));
	return encoder;
}

void stack_encoder_free(StackEncoder *encoder)
{
	interner_clear(&encoder->pids);
	interner_clear(&encoder->loads);
	interner_clear(&encoder->uses);
	g_array_unref(encoder->spaces);
	g_array_unref(encoder->load_modules);
	g_array_unref(encoder->instances);
	g_free(encoder);
}

void stack_encoder_start(StackEncoder *encoder, Machine *machine, struct block *block)
{
	encoder->block = block;
	encoder->last_space = NULL;
	encoder->kernel = machine_kernel(machine);
	interner_reset(&encoder->pids);
	interner_reset(&encoder->loads);
	interner_reset(&encoder->uses);
	g_array_set_size(encoder->spaces, 0);
	g_array_set_size(encoder->load_modules, 0);
	g_array_set_size(encoder->instances, 0);
}

static const struct address_space *space_of(StackEncoder *encoder, const struct process *process,
					    uint32_t pid)
{
	const struct address_space *last = encoder->last_space;
	uint64_t kernel_version = encoder->kernel->version;

	if (last && encoder->last_pid == pid && last->serial == process->serial &&
	    last->version == process->version && last->kernel_version == kernel_version)
		return last;

	uint32_t index = interner_add(&encoder->pids, &pid);
	if (index == encoder->spaces->len)
		g_array_set_size(encoder->spaces, index + 1);

	struct address_space *space = &g_array_index(encoder->spaces, struct address_space, index);
	if (space->serial != process->serial)
		*space = (struct address_space){ .serial = process->serial,
						 .process_number = ++encoder->last_number };
	if (space->version != process->version || space->kernel_version != kernel_version) {
		space->version = process->version;
		space->kernel_version = kernel_version;
		space->mappings_number = ++encoder->last_number;
	}
	encoder->last_space = space;
	encoder->last_pid = pid;
	return space;
}

/* A mapping's mark caches its module's number, and whether its bias differs from start - pgoff. */
enum {
	MARK_SET = 1,
	MARK_ODD_BIAS = 2,
	MARK_BITS = 2
};

static void mark_mapping(StackEncoder *encoder, struct mapping *mapping, bool in_kernel)
{
	struct module module = {
		.path = dictionary_add_string(encoder->dictionary, mapping_shown_path(mapping)),
		.id = mapping->module,
		.in_kernel = in_kernel,
	};

	mapping->mark = (uint64_t)interner_add(&encoder->dictionary->modules, &module)
				<< MARK_BITS |
			MARK_SET;
	if (mapping_bias(mapping) != mapping->start - mapping->pgoff)
		mapping->mark |= MARK_ODD_BIAS;
}

static uint32_t module_instance(StackEncoder *encoder, const struct load_key *load, uint32_t pid)
{
	uint32_t index = interner_add(&encoder->loads, load);

	if (index < encoder->load_modules->len)
		return g_array_index(encoder->load_modules, uint32_t, index);

	struct load_key without_bias = { .process_number = load->process_number,
					 .module = load->module };
	uint32_t use = interner_add(&encoder->uses, &without_bias);
	if (use == encoder->instances->len)
		g_array_set_size(encoder->instances, use + 1);

	struct module module = *dictionary_module(encoder->dictionary, load->module);
	module.instance = g_array_index(encoder->instances, uint32_t, use)++;

	struct module_load module_load = { load->bias, encoder->sample_number, pid,
					   interner_add(&encoder->dictionary->modules, &module) };
	g_array_append_val(encoder->block->module_loads, module_load);
	g_array_append_val(encoder->load_modules, module_load.module);
	return module_load.module;
}

/* Fills in recent, unless the address is in no mapping that has a name. */
static bool find_mapping(StackEncoder *encoder, const struct address_space *space,
			 const struct process *process, uint32_t pid, const struct entry *entry,
			 struct recent_mapping *recent)
{
	bool in_kernel = entry->cpumode == CPUMODE_KERNEL;
	struct mapping *mapping =
		process_find_mapping(in_kernel ? encoder->kernel : process, entry->address);

	if (!mapping || !*mapping->path)
		return false;
	if (!mapping->mark)
		mark_mapping(encoder, mapping, in_kernel);

	struct load_key load = {
		.bias = mapping->mark & MARK_ODD_BIAS ? mapping_bias(mapping)
						      : mapping->start - mapping->pgoff,
		.process_number = space->process_number,
		.module = mapping->mark >> MARK_BITS,
	};
	*recent = (struct recent_mapping){ mapping->start, mapping->end - mapping->start, load.bias,
					   space->mappings_number * 2 + in_kernel,
					   module_instance(encoder, &load, pid) };
	return true;
}

static struct frame resolve_frame(StackEncoder *encoder, const struct address_space *space,
				  const struct process *process, uint32_t pid,
				  const struct entry *entry)
{
	struct frame frame = { .offset = entry->role == ROLE_MARKER ? entry->address : 0,
			       .role = entry->role };

	if (entry->cpumode == CPUMODE_OTHER)
		return frame;

	uint32_t context = space->mappings_number * 2 + (entry->cpumode == CPUMODE_KERNEL);
	struct recent_mapping *recent =
		&encoder->mappings[spread((entry->address >> REGION_SHIFT) + context) %
				   RECENT_MAPPINGS];
	if ((recent->context == context && entry->address - recent->start < recent->size) ||
	    find_mapping(encoder, space, process, pid, entry, recent)) {
		frame.module = recent->module;
		frame.offset = entry->address - recent->bias;
	}
	return frame;
}

static enum cpumode cpumode_of_marker(uint64_t marker)
{
	if (marker == (uint64_t)PERF_CONTEXT_USER)
		return CPUMODE_USER;
	return marker == (uint64_t)PERF_CONTEXT_KERNEL ? CPUMODE_KERNEL : CPUMODE_OTHER;
}

static enum cpumode cpumode_of_sample(const struct sample *sample)
{
	unsigned mode = sample->misc & PERF_RECORD_MISC_CPUMODE_MASK;

	if (mode == PERF_RECORD_MISC_USER)
		return CPUMODE_USER;
	return mode == PERF_RECORD_MISC_KERNEL ? CPUMODE_KERNEL : CPUMODE_OTHER;
}

/* Lists the callchain's entries, leaf first, and returns how many there are. */
static size_t list_chain(const struct sample *sample, struct entry *entries)
{
	size_t depth = sample_depth(sample);
	enum cpumode cpumode = cpumode_of_sample(sample);
	enum frame_role role = ROLE_ENTRY;
	size_t count = 0;

	for (size_t i = 0; i < depth; i++) {
		uint64_t address = sample_entry(sample, i);
		if (G_LIKELY(!callchain_is_marker(address))) {
			entries[count++] = (struct entry){ address, role, cpumode };
			role = ROLE_CALLER;
			continue;
		}

		cpumode = cpumode_of_marker(address);
		if (cpumode != CPUMODE_OTHER && i + 1 < depth &&
		    !callchain_is_marker(sample_entry(sample, i + 1))) {
			role = cpumode == CPUMODE_USER ? ROLE_USER_ENTRY : ROLE_KERNEL_ENTRY;
		} else {
			entries[count++] = (struct entry){ address, ROLE_MARKER, CPUMODE_OTHER };
			role = ROLE_ENTRY;
		}
	}
	return count;
}

/* Puts the ip before the chain, unless that starts with it. Returns the leaf. */
static struct entry *add_ip(const struct sample *sample, struct entry *chain, size_t count)
{
	enum cpumode cpumode = cpumode_of_sample(sample);
	bool same_cpumode = count && chain->role != ROLE_MARKER && chain->cpumode == cpumode;

	if (count && chain->role != ROLE_MARKER && chain->address == sample->ip)
		return chain;
	chain[-1] = (struct entry){ sample->ip, same_cpumode ? ROLE_PRECISE_IP : ROLE_IP, cpumode };
	return &chain[-1];
}

static uint64_t context_of(const struct address_space *space, const struct entry *entry)
{
	return (uint64_t)space->mappings_number << 16 | entry->cpumode << 8 | entry->role;
}

static struct recent_frame *recent_frame(StackEncoder *encoder, uint64_t address, uint64_t context)
{
	return &encoder->recent[spread(address + context) % RECENT_FRAMES];
}

static void find_frames(StackEncoder *encoder, const struct address_space *space,
			const struct process *process, uint32_t pid, struct entry *entries,
			size_t count)
{
	struct interner *frames = &encoder->dictionary->frames;
	struct pending *past = encoder->pending;

	for (const struct entry *entry = entries; entry < entries + count; entry++)
		__builtin_prefetch(recent_frame(encoder, entry->address, context_of(space, entry)));
	for (struct entry *entry = entries; entry < entries + count; entry++) {
		uint64_t context = context_of(space, entry);
		const struct recent_frame *recent = recent_frame(encoder, entry->address, context);

		if (recent->address == entry->address && recent->context == context) {
			entry->frame = recent->frame;
			continue;
		}
		*past = (struct pending){ entry,
					  resolve_frame(encoder, space, process, pid, entry) };
		if (frame_is_unmapped(&past->frame)) {
			entry->frame = interner_add(frames, &past->frame);
			put_u64(encoder->block->unmapped, entry->address);
			continue;
		}
		interner_prefetch(frames, &past->frame, sizeof(past->frame));
		past++;
	}
	for (const struct pending *pending = encoder->pending; pending < past; pending++)
		interner_prefetch_item(frames, &pending->frame, sizeof(pending->frame));
	for (const struct pending *pending = encoder->pending; pending < past; pending++) {
		struct entry *entry = pending->entry;
		uint64_t context = context_of(space, entry);

		entry->frame = interner_add(frames, &pending->frame);
		*recent_frame(encoder, entry->address, context) =
			(struct recent_frame){ entry->address, context, entry->frame };
	}
}

static uint32_t encode(StackEncoder *encoder, const struct address_space *space,
		       const struct process *process, const struct sample *sample)
{
	struct entry *chain = &encoder->entries[1];
	size_t chain_size = list_chain(sample, chain);
	struct entry *leaf = add_ip(sample, chain, chain_size);
	size_t count = (size_t)(chain + chain_size - leaf);
	uint32_t stack = EMPTY_STACK;

	find_frames(encoder, space, process, sample->pid, leaf, count);
	for (size_t depth = 0; depth < count; depth++) {
		uint32_t frame = leaf[count - 1 - depth].frame;

		if (depth >= encoder->path_depth || encoder->path_frames[depth] != frame) {
			encoder->path_frames[depth] = frame;
			encoder->path_stacks[depth] = dictionary_add_stack(
				encoder->dictionary, (struct stack){ stack, frame });
			encoder->path_depth = depth + 1;
		}
		stack = encoder->path_stacks[depth];
	}
	return stack;
}

static uint64_t hash_chain(const struct sample *sample, uint32_t mappings_number)
{
	uint64_t hash = sample->ip * 3 + mappings_number;

	for (size_t i = 0; i < sample_depth(sample); i++)
		hash = (hash << 5 | hash >> 59) + sample_entry(sample, i);
	return (hash ^ hash >> 29) * 0x9e3779b97f4a7c15;
}

static bool is_same_chain(const struct recent_chain *a, const struct recent_chain *b)
{
	return a->check == b->check && a->mappings_number == b->mappings_number && a->ip == b->ip &&
	       a->cpumode == b->cpumode &&
	       span_equal((struct span){ a->entries, a->size },
			  (struct span){ b->entries, b->size });
}

uint32_t stack_encoder_add(StackEncoder *encoder, struct process *process,
			   const struct sample *sample, uint32_t number)
{
	const struct address_space *space = space_of(encoder, process, sample->pid);
	GByteArray *unmapped = encoder->block->unmapped;
	uint64_t hash = hash_chain(sample, space->mappings_number);
	struct recent_chain *recent = &encoder->chains[(hash >> 48) % RECENT_CHAINS];
	struct recent_chain chain = {
		.entries = sample->callchain.data,
		.ip = sample->ip,
		.mappings_number = space->mappings_number,
		.check = hash >> 16,
		.unmapped_start = unmapped->len,
		.size = sample->callchain.size,
		.cpumode = cpumode_of_sample(sample),
	};

	if (is_same_chain(recent, &chain)) {
		if (recent->unmapped_size) {
			uint8_t *copy = put_space(unmapped, recent->unmapped_size);

			memcpy(copy, unmapped->data + recent->unmapped_start,
			       recent->unmapped_size);
		}
		return recent->stack;
	}
	encoder->sample_number = number;
	chain.stack = encode(encoder, space, process, sample);
	chain.unmapped_size = unmapped->len - chain.unmapped_start;
	*recent = chain;
	return chain.stack;
}
