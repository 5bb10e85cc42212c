/* Reads the names of a PHP frame, and proves that they are still those of the sample. */
#pragma once

#include "agent/runtimes/php/config.h"
#include "agent/runtimes/runtime.h"

struct php_names;

/* The names that came with one sample, as a GString for each address. */
GHashTable *php_copies_new(void);

/* Moves the pieces of texts out of the frames, in place of those of the last sample. */
void php_copies_take(GHashTable *copies, struct sampled_frames *frames);

/* As read_code() in runtime.h. It reads the texts that have no copy. g_free() frees it. */
struct php_names *php_names_read(const struct php_layout *layout, GHashTable *copies,
				 struct memory *memory, const struct managed_frame *frame,
				 size_t *size);

/* The place's texts last until the next call. False if it has no name. */
bool php_names_locate(const struct php_names *names, struct memory *memory,
		      const struct managed_frame *frame, GString *scratch,
		      struct source_frame *place);
