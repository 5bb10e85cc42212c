/* What queries know about the frames of Python, Java and the other managed languages. */
#pragma once

#include "shared/symbols/source_module.h"

/*
 * The symbol that answers show for a function, which tells it from others of its name:
 * "run (/srv/app.py)". The caller frees it.
 */
char *source_symbol_label(const struct source_symbol *symbol, enum language language);

/* The language that a DSO such as "libjvm.so" interprets, or LANGUAGE_NATIVE. */
enum language interpreter_language(const char *dso);
