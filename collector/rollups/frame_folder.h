/*
 * Folds frames as it copies stacks: all frames with one DSO, function and chain of inlined
 * functions become one, whatever their build and offset. Answers by name stay the same, from far
 * fewer stacks. Source lines do not. A frame without a name stays as it is, so that it can get one.
 */
#pragma once

#include "collector/segment/dictionary_copier.h"
#include "collector/symbols/symbols.h"

typedef struct frame_folder FrameFolder;

/* The target dictionary outlives it. */
FrameFolder *frame_folder_new(Symbols *symbols, struct dictionary *to);
void frame_folder_free(FrameFolder *folder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FrameFolder, frame_folder_free)

/* Gives a copier that folds. It must not outlive the folder. */
struct error *frame_folder_open(FrameFolder *folder, const struct dictionary *from,
				DictionaryCopier **copier);
