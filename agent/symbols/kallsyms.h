/*
 * Reads /proc/kallsyms, or a copy of it. The kernel formats each line anew, so reading stops as
 * early as it can.
 */
#pragma once

#include "shared/error.h"
#include "shared/module_id.h"

#define KALLSYMS_PATH "/proc/kallsyms"

struct kernel_text {
	const char
		*start_symbol; /* the symbol at start: "_text", or "_stext" where there is none */
	uint64_t start, end;
};

/* Sets end only if with_end, which costs a full reading. ERROR_DENIED if addresses are hidden. */
struct error *kallsyms_find_text(const char *path, bool with_end, struct kernel_text *text);

/* Shows visit each symbol of the image's text, in order of address. Fails like the one above. */
struct error *kallsyms_visit_image(const char *path,
				   void (*visit)(void *context, uint64_t address, const char *name),
				   void *context);

/* The name of the symbol that starts there, or NULL. The caller frees it. */
char *kallsyms_name_at(const char *path, uint64_t address);

/* Both write a symbol file to fd. */
struct error *kallsyms_write_image(const char *path, const struct module_id *module, int fd);
struct error *kallsyms_write_module(const char *path, const char *name, uint64_t start,
				    uint64_t end, const struct module_id *module, int fd);
