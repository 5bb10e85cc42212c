#include "collector/segment/dictionary.h"

enum {
	STRING_OVERHEAD = 48,
	PREFETCH_DISTANCE = 16,
};

static bool follows_its_parent(const void *stack, uint32_t number)
{
	return ((const struct stack *)stack)->parent + 1 == number;
}

struct dictionary *dictionary_new(void)
{
	struct dictionary *dictionary = g_new0(struct dictionary, 1);

	dictionary->strings = g_ptr_array_new_with_free_func(g_free);
	dictionary->string_numbers = g_hash_table_new(g_str_hash, g_str_equal);
	dictionary->has_hidden_frames = true;
	dictionary->modules = interner_new(sizeof(struct module));
	dictionary->frames = interner_new(sizeof(struct frame));
	dictionary->stacks = interner_new(sizeof(struct stack));
	dictionary->stacks.is_unlisted = follows_its_parent;

	/* The empty stack is a marker that no sample has, and so equals no other stack. */
	dictionary_add_string(dictionary, "");
	interner_add(&dictionary->modules, &(struct module){ 0 });
	interner_add(&dictionary->frames, &(struct frame){ .role = ROLE_MARKER });
	interner_add(&dictionary->stacks, &(struct stack){ 0 });
	return dictionary;
}

void dictionary_free(struct dictionary *dictionary)
{
	if (!dictionary)
		return;
	g_hash_table_unref(dictionary->string_numbers);
	g_ptr_array_unref(dictionary->strings);
	interner_clear(&dictionary->modules);
	interner_clear(&dictionary->frames);
	interner_clear(&dictionary->stacks);
	g_free(dictionary);
}

uint32_t dictionary_add_string(struct dictionary *dictionary, const char *text)
{
	void *number;

	if (g_hash_table_lookup_extended(dictionary->string_numbers, text, NULL, &number))
		return GPOINTER_TO_UINT(number);

	char *copy = g_strdup(text);
	g_hash_table_insert(dictionary->string_numbers, copy,
			    GUINT_TO_POINTER(dictionary->strings->len));
	g_ptr_array_add(dictionary->strings, copy);
	dictionary->string_bytes += strlen(copy) + STRING_OVERHEAD;
	return dictionary->strings->len - 1;
}

uint32_t dictionary_find_string(const struct dictionary *dictionary, const char *text)
{
	return GPOINTER_TO_UINT(g_hash_table_lookup(dictionary->string_numbers, text));
}

void dictionary_end_adding(struct dictionary *dictionary)
{
	interner_drop_slots(&dictionary->frames);
	interner_drop_slots(&dictionary->stacks);
}

size_t dictionary_memory(const struct dictionary *dictionary)
{
	return dictionary->string_bytes + interner_memory(&dictionary->modules) +
	       interner_memory(&dictionary->frames) + interner_memory(&dictionary->stacks);
}

/* For a stack of source whose parent has its number already. Others are mostly found right after
 * theirs. */
static inline void prefetch_stack(const struct dictionary *dictionary,
				  const struct dictionary *source, const uint32_t *stacks,
				  const uint32_t *frames, uint32_t number, bool is_near)
{
	if (number >= interner_count(&source->stacks))
		return;

	const struct stack *old = dictionary_stack(source, number);
	struct stack stack = { stacks[old->parent], frames[old->frame] };
	if (stack.parent == EMPTY_STACK)
		return;
	if (is_near) {
		interner_prefetch_item(&dictionary->stacks, &stack, sizeof(stack));
	} else {
		__builtin_prefetch(dictionary_stack(dictionary, stack.parent + 1));
		interner_prefetch(&dictionary->stacks, &stack, sizeof(stack));
	}
}

struct renumbering *dictionary_merge(struct dictionary *dictionary, const struct dictionary *source)
{
	struct renumbering *new = g_new0(struct renumbering, 1);
	g_autofree uint32_t *frames = g_new(uint32_t, interner_count(&source->frames));

	new->string_count = source->strings->len;
	new->module_count = interner_count(&source->modules);
	new->stack_count = interner_count(&source->stacks);
	new->strings = g_new(uint32_t, new->string_count);
	new->modules = g_new(uint32_t, new->module_count);
	new->stacks = g_new0(uint32_t, new->stack_count);

	for (uint32_t i = 0; i < new->string_count; i++)
		new->strings[i] = dictionary_add_string(dictionary, dictionary_string(source, i));
	for (uint32_t i = 0; i < new->module_count; i++) {
		struct module module = *dictionary_module(source, i);
		module.path = new->strings[module.path];
		new->modules[i] = interner_add(&dictionary->modules, &module);
	}
	for (uint32_t i = 0; i < interner_count(&source->frames); i++) {
		struct frame frame = *dictionary_frame(source, i);
		frame.module = new->modules[frame.module];
		frames[i] = interner_add(&dictionary->frames, &frame);
	}
	for (uint32_t i = 1; i < new->stack_count; i++) {
		const struct stack *old = dictionary_stack(source, i);
		struct stack stack = { new->stacks[old->parent], frames[old->frame] };

		prefetch_stack(dictionary, source, new->stacks, frames, i + 2 * PREFETCH_DISTANCE,
			       false);
		prefetch_stack(dictionary, source, new->stacks, frames, i + PREFETCH_DISTANCE,
			       true);
		new->stacks[i] = dictionary_add_stack(dictionary, stack);
	}
	return new;
}

void renumbering_free(struct renumbering *renumbering)
{
	if (!renumbering)
		return;
	g_free(renumbering->strings);
	g_free(renumbering->modules);
	g_free(renumbering->stacks);
	g_free(renumbering);
}
