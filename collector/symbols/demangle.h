#pragma once

/* A name as stock perf shows it: demangled, without parameters. The caller frees it. */
char *symbol_display_name(const char *name);
