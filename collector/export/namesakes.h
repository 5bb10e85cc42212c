/*
 * perf report takes two functions for one if their files have the same name and they have the same
 * start and end, whatever the build-ids. A file that would so lend or lose a name is mapped at its
 * offset_alias(), where symbols.tar has its functions a second time.
 */
#pragma once

#include "collector/symbols/symbols.h"

typedef struct namesakes Namesakes;

Namesakes *namesakes_new(Symbols *symbols);
void namesakes_free(Namesakes *namesakes);

/* Whether an identified file clashes with one that was asked about earlier. */
bool namesakes_clash(Namesakes *namesakes, const struct module_id *module, const char *path);
