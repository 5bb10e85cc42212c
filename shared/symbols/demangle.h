/* Demangles C++ and Rust symbol names. */
#pragma once

/* A name as stock perf shows it: demangled, without parameters. The caller frees it. */
char *demangle_symbol(const char *name);
