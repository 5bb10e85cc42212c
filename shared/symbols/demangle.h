/* Demangles C++ and Rust symbol names. */
#pragma once

/* A name as stock perf shows it: demangled, without parameters. The caller frees it. */
char *demangle_symbol(const char *name);

/* The same with the parameters of a C++ function, and without its return type. */
char *demangle_signature(const char *name);
