#include "shared/symbols/demangle.h"

#include <demangle.h>
#include <glib.h>
#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

/* Back-references let a short name stand for gigabytes. */
enum {
	DEMANGLED_MAX = 32 << 10
};

typedef int demangler(const char *name, int options, demangle_callbackref append, void *context);

struct output {
	GString *text;
	jmp_buf too_long;
};

static void output_append(const char *piece, size_t size, void *context)
{
	struct output *output = context;
	/* The only way to stop libiberty, whose callback forms keep their state on the stack. */
	if (output->text->len + size > DEMANGLED_MAX)
		longjmp(output->too_long, 1);
	g_string_append_len(output->text, piece, (gssize)size);
}

static bool demangle_with(demangler *demangle, const char *name, int options, GString *text)
{
	struct output output = { .text = text };
	g_string_truncate(text, 0);
	if (setjmp(output.too_long))
		return false;
	return demangle(name, options, output_append, &output);
}

static char *demangle_name(const char *name, int options)
{
	if (name[0] != '_' || (name[1] != 'Z' && name[1] != 'R' && name[1] != 'G'))
		return g_strdup(name);
	/* "@plt" and a symbol's version are no part of the mangling. */
	size_t size = strcspn(name, "@");
	g_autofree char *mangled = g_strndup(name, size);
	g_autoptr(GString) text = g_string_new(NULL);
	/* Rust's older names are valid C++ names too. */
	if (!demangle_with(rust_demangle_callback, mangled, options, text) &&
	    !demangle_with(cplus_demangle_v3_callback, mangled, options, text))
		return g_strdup(name);
	return g_strconcat(text->str, name + size, NULL);
}

char *demangle_symbol(const char *name)
{
	return demangle_name(name, DMGL_NO_OPTS);
}

char *demangle_signature(const char *name)
{
	return demangle_name(name, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP);
}
