/*
 * Finds what no symbol names, and checks the layouts, by reading things whose values are known: the
 * symbol :+, the class Object, and a core method that is written in Ruby.
 */
#pragma once

#include "agent/runtimes/ruby/objects.h"

enum ruby_fit {
	RUBY_TOO_EARLY,
	RUBY_FITS,
	RUBY_DIFFERS,
};

/* Fills heap->places. */
enum ruby_fit ruby_probe(const struct ruby_build *build, uint64_t bias, struct ruby_heap *heap);
