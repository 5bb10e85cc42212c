/*
 * Copies strings, modules and stacks from one dictionary to another, each on its first use. The
 * target thus gets nothing that its samples do not refer to.
 */
#pragma once

#include "collector/segment/dictionary.h"

typedef struct dictionary_copier {
	struct dictionary *to;
	const struct dictionary *from;
	uint32_t *strings, *modules, *frames, *stacks; /* the numbers in to; 0 until copied */
	GArray *path;

	/*
	 * Optional. Frames of one class other than 0 become one frame: the first that
	 * was copied, which frame_of_class (uint32_t, zeroed) remembers across copiers.
	 */
	uint32_t *class_of_frame; /* freed with the copier */
	GArray *frame_of_class;   /* borrowed */
	uint32_t *instances;      /* to replace those of the modules; freed with the copier */
} DictionaryCopier;

/* Both dictionaries outlive it. */
DictionaryCopier *dictionary_copier_new(struct dictionary *to, const struct dictionary *from);
void dictionary_copier_free(DictionaryCopier *copier);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DictionaryCopier, dictionary_copier_free)

size_t dictionary_copier_memory(const DictionaryCopier *copier);

/* Each takes a number of the source, and gives that in the target. */
uint32_t dictionary_copy_string(DictionaryCopier *copier, uint32_t string);
uint32_t dictionary_copy_module(DictionaryCopier *copier, uint32_t module);
uint32_t dictionary_copy_new_stack(DictionaryCopier *copier, uint32_t stack);

static inline uint32_t dictionary_copy_stack(DictionaryCopier *copier, uint32_t stack)
{
	return copier->stacks[stack] ?: dictionary_copy_new_stack(copier, stack);
}
