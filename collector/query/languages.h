/* What queries know about the frames of Python, Java and the other managed languages. */
#pragma once

#include "shared/symbols/source_module.h"

/* Has the bit 1 << language for each member. */
typedef uint8_t LanguageSet;
_Static_assert(LANGUAGE_COUNT <= 8, "a LanguageSet has a bit for each language");

enum {
	MANAGED_LANGUAGES = ~(1 << LANGUAGE_NATIVE | 1 << LANGUAGE_KERNEL)
};

/*
 * The symbol that answers show for a function, which tells it from others of its name:
 * "run (/srv/app.py)". The caller frees it.
 */
char *source_symbol_label(const struct source_symbol *symbol, enum language language);

/* Whether a DSO, such as "libjvm.so", is the program or the library of a managed language. */
bool dso_is_interpreter(const char *dso);
