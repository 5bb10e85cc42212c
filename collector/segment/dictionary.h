/*
 * Numbers the strings, modules, frames and stacks that all samples of one segment share, whichever
 * host took them.
 */
#pragma once

#include "collector/segment/column.h"
#include "collector/segment/interner.h"
#include "shared/module_id.h"

/* Number 0 of each kind. */
enum {
	NO_STRING = 0,
	NO_MODULE = 0,
	EMPTY_STACK = 0
};

/* A larger dictionary_memory() may mean more stacks than dictionary_read() accepts. */
enum {
	DICTIONARY_MEMORY_MAX = 512 << 20
};

struct module {
	uint32_t path; /* a string */
	/* 0, unless one process has the module at several addresses: then it tells them apart. */
	uint32_t instance;
	struct module_id id;
	uint8_t in_kernel;
	uint8_t unused;
};

/*
 * The instance of a module whose frames were folded before it had DWARF. They stand for whole
 * functions, so what DWARF that came later says of their offsets is not true of their samples.
 */
#define INSTANCE_WITHOUT_DWARF UINT32_MAX

/* The part that an address has in its sample's callchain. Stored: never renumber. */
enum frame_role {
	ROLE_CALLER = 0,       /* a return address */
	ROLE_USER_ENTRY = 1,   /* the first after PERF_CONTEXT_USER */
	ROLE_KERNEL_ENTRY = 2, /* the first after PERF_CONTEXT_KERNEL */
	ROLE_ENTRY = 3,        /* the first of the chain, or after a ROLE_MARKER */
	ROLE_MARKER = 4,       /* any other context marker, which is the offset */
	/* The sample's ip where the chain does not start with it. */
	ROLE_IP = 5,
	ROLE_PRECISE_IP = 6, /* the chain starts where the interrupt came, a little later */
	ROLE_COUNT,
};

struct frame {
	uint64_t offset;
	uint32_t module;
	uint32_t role;
};

/*
 * A walk through code without frame pointers yields addresses that no mapping holds, few of them
 * twice. They would swamp the dictionary, so all are one frame, and the block keeps their values.
 */
static inline bool frame_is_unmapped(const struct frame *frame)
{
	return frame->module == NO_MODULE && frame->role != ROLE_MARKER;
}

/* A stack is a leaf frame on top of its callers' stack, the parent, which has a lower number. */
struct stack {
	uint32_t parent;
	uint32_t frame;
};

typedef struct dictionary {
	GPtrArray *strings;
	GHashTable *string_numbers;
	struct interner modules, frames, stacks;
	size_t string_bytes;
	bool has_hidden_frames; /* whether any may be a ROLE_MARKER or a ROLE_PRECISE_IP */
	bool is_folded; /* a frame may stand for others of its function, and so has no line */
} Dictionary;

struct dictionary *dictionary_new(void);
void dictionary_free(struct dictionary *dictionary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dictionary, dictionary_free)

uint32_t dictionary_add_string(struct dictionary *dictionary, const char *text);

/* NO_STRING if it has none. */
uint32_t dictionary_find_string(const struct dictionary *dictionary, const char *text);

/* Frees the hash tables. Adding anything later builds them again. */
void dictionary_end_adding(struct dictionary *dictionary);

size_t dictionary_memory(const struct dictionary *dictionary);

static inline const char *dictionary_string(const struct dictionary *dictionary, uint32_t number)
{
	return g_ptr_array_index(dictionary->strings, number);
}

static inline const struct module *dictionary_module(const struct dictionary *dictionary,
						     uint32_t number)
{
	return interner_at(&dictionary->modules, struct module, number);
}

static inline const struct frame *dictionary_frame(const struct dictionary *dictionary,
						   uint32_t number)
{
	return interner_at(&dictionary->frames, struct frame, number);
}

static inline const struct stack *dictionary_stack(const struct dictionary *dictionary,
						   uint32_t number)
{
	return interner_at(&dictionary->stacks, struct stack, number);
}

/*
 * A new stack mostly brings a chain of new ones, each the child of the one before. Such a child is
 * found right after its parent, which is in the CPU's cache, and takes no slot in the hash table.
 */
static inline uint32_t dictionary_add_stack(struct dictionary *dictionary, struct stack stack)
{
	if (stack.parent + 1 == interner_count(&dictionary->stacks))
		return interner_add_unlisted(&dictionary->stacks, &stack);

	const struct stack *next = dictionary_stack(dictionary, stack.parent + 1);
	if (next->parent == stack.parent && next->frame == stack.frame)
		return stack.parent + 1;
	return interner_add(&dictionary->stacks, &stack);
}

/* Maps the numbers of one dictionary to those of another. */
typedef struct renumbering {
	uint32_t *strings, *modules, *stacks;
	uint32_t string_count, module_count, stack_count;
} Renumbering;

/* Adds all of source to dictionary. */
struct renumbering *dictionary_merge(struct dictionary *dictionary,
				     const struct dictionary *source);
void renumbering_free(struct renumbering *renumbering);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Renumbering, renumbering_free)

/* Keeps all numbers but those of frames, to which nothing outside the dictionary refers. */
void dictionary_write(Codec *codec, GByteArray *out, const struct dictionary *dictionary);
struct error *dictionary_read(Codec *codec, struct cursor *input, struct dictionary **dictionary);

/* Tells whether a written dictionary has this string, without decoding its frames and stacks. */
struct error *dictionary_peek(Codec *codec, struct cursor input, const char *text, bool *found);
