/* The language of a frame. */
#pragma once

/* Stored in chunks and segments: never renumber. */
enum language {
	LANGUAGE_NATIVE = 0,
	LANGUAGE_KERNEL = 1,
	LANGUAGE_PYTHON = 2,
	LANGUAGE_JAVA = 3,
	LANGUAGE_JAVASCRIPT = 4,
	LANGUAGE_RUBY = 5,
	LANGUAGE_PHP = 6,
	LANGUAGE_COUNT,
};

static inline const char *language_name(enum language language)
{
	static const char *const names[LANGUAGE_COUNT] = { "native",     "kernel", "python", "java",
							   "javascript", "ruby",   "php" };
	return names[language];
}
