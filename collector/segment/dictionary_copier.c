#include "collector/segment/dictionary_copier.h"

DictionaryCopier *dictionary_copier_new(struct dictionary *to, const struct dictionary *from)
{
	DictionaryCopier *copier = g_new(DictionaryCopier, 1);

	*copier = (DictionaryCopier){
		.to = to,
		.from = from,
		.strings = g_new0(uint32_t, from->strings->len),
		.modules = g_new0(uint32_t, interner_count(&from->modules)),
		.frames = g_new0(uint32_t, interner_count(&from->frames)),
		.stacks = g_new0(uint32_t, interner_count(&from->stacks)),
		.path = g_array_new(false, false, sizeof(uint32_t)),
	};
	return copier;
}

void dictionary_copier_free(DictionaryCopier *copier)
{
	if (!copier)
		return;
	g_free(copier->strings);
	g_free(copier->modules);
	g_free(copier->frames);
	g_free(copier->stacks);
	g_array_unref(copier->path);
	g_free(copier->class_of_frame);
	g_free(copier->instances);
	g_free(copier);
}

size_t dictionary_copier_memory(const DictionaryCopier *copier)
{
	const struct dictionary *from = copier->from;

	return sizeof(uint32_t) *
	       ((size_t)from->strings->len + interner_count(&from->modules) +
		2 * (size_t)interner_count(&from->frames) + interner_count(&from->stacks));
}

uint32_t dictionary_copy_string(DictionaryCopier *copier, uint32_t string)
{
	if (string != NO_STRING && !copier->strings[string])
		copier->strings[string] =
			dictionary_add_string(copier->to, dictionary_string(copier->from, string));
	return copier->strings[string];
}

uint32_t dictionary_copy_module(DictionaryCopier *copier, uint32_t module)
{
	if (module != NO_MODULE && !copier->modules[module]) {
		struct module copy = *dictionary_module(copier->from, module);

		copy.path = dictionary_copy_string(copier, copy.path);
		if (copier->instances)
			copy.instance = copier->instances[module];
		copier->modules[module] = interner_add(&copier->to->modules, &copy);
	}
	return copier->modules[module];
}

static uint32_t copy_frame(DictionaryCopier *copier, uint32_t frame)
{
	uint32_t class = copier->class_of_frame ? copier->class_of_frame[frame] : 0;
	uint32_t *number = class ? &g_array_index(copier->frame_of_class, uint32_t, class)
				 : &copier->frames[frame];

	if (!*number) {
		struct frame copy = *dictionary_frame(copier->from, frame);

		copy.module = dictionary_copy_module(copier, copy.module);
		*number = interner_add(&copier->to->frames, &copy);
	}
	return *number;
}

uint32_t dictionary_copy_new_stack(DictionaryCopier *copier, uint32_t stack)
{
	GArray *path = g_array_set_size(copier->path, 0);

	for (; stack != EMPTY_STACK && !copier->stacks[stack];
	     stack = dictionary_stack(copier->from, stack)->parent)
		g_array_append_val(path, stack);

	uint32_t copied = copier->stacks[stack];
	for (unsigned i = path->len; i-- > 0;) {
		uint32_t old = g_array_index(path, uint32_t, i);
		uint32_t frame = copy_frame(copier, dictionary_stack(copier->from, old)->frame);

		copied = dictionary_add_stack(copier->to, (struct stack){ copied, frame });
		copier->stacks[old] = copied;
	}
	return copied;
}
